//! Resolves the exposed names of a view's tools and prompts to their servers, on first use.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::{ServerView, View};
use crate::catalog::listing_cache::ExposedNames;
use crate::catalog::{ListKind, PinHold, ServerId, Tool};
use crate::policy::PartialDecision;
use crate::protocol::Raw;
use crate::telemetry::CallMetrics;

const AMBIGUOUS_ALIAS: &str =
    "several servers with Apps have a tool of this name; use the prefixed one, or /mcp/<server>";

/// A route, or the reason why the name is withheld.
pub type RouteResult = Result<Arc<Route>, Arc<str>>;

/// Where an exposed name or a URI leads, and what the policy says about it.
pub struct Route {
    pub server: ServerId,
    pub original_name: String,
    /// `original_name` as a JSON string.
    pub quoted: Raw,
    pub decision: PartialDecision,
    pub held: Option<PinHold>,
    /// Whether this is `<server>__authenticate`, which the gateway answers itself.
    pub is_sign_in: bool,
    pub tool: Option<Arc<Tool>>,
    pub metrics: OnceLock<CallMetrics>,
}

impl Route {
    pub fn new(server: ServerId, original: &str, decision: PartialDecision) -> Route {
        Route {
            server,
            original_name: original.to_owned(),
            quoted: Raw::of(original),
            decision,
            held: None,
            is_sign_in: false,
            tool: None,
            metrics: OnceLock::new(),
        }
    }
}

impl View {
    /// The route of a tool's or a prompt's exposed name, or why that name is withheld.
    pub fn route(&self, list: ListKind, name: &str) -> Option<RouteResult> {
        let routes = &self.routes[list as usize];
        if let Some(route_result) = routes.read().get(name) {
            return Some(route_result.clone());
        }
        let route_result = (self.find_route(list, name))
            .or_else(|| self.malformed(list, name).map(Err))
            .or_else(|| self.app_alias(list, name))?;
        let mut routes = routes.write();
        let cached = routes.entry(name.to_owned()).or_insert(route_result);
        Some(cached.clone())
    }

    /// A route to a URI, or to a name that its server does not list.
    pub fn new_route(&self, list: ListKind, server: ServerId, original: &str) -> Arc<Route> {
        let decision = self.evaluate(list, server, original);
        Arc::new(Route::new(server, original, decision))
    }

    /// Like `route`, for the item at `index`. The result is only cached if its name is a duplicate.
    pub(super) fn route_at(
        &self,
        part: &ServerView,
        list: ListKind,
        index: usize,
    ) -> Option<RouteResult> {
        let name = &self.names(part, list).exposed[index];
        if self.duplicate_names(list).contains(name) {
            self.route(list, name)
        } else {
            Some(Ok(self.listed_route(part, list, index)))
        }
    }

    /// For each item, whether the rules list it and its name is routed to it.
    pub(super) fn listed<'a>(&self, part: &'a ServerView, list: ListKind) -> &'a [bool] {
        part.listed[list as usize].get_or_init(|| {
            let (names, duplicate_names) = (self.names(part, list), self.duplicate_names(list));
            let is_listed = |(index, name): (usize, &String)| {
                let original = &part.listing.items(list)[index].key;
                let is_own =
                    |to: Arc<Route>| to.server == part.server && to.original_name == *original;
                let leads_here = || {
                    self.route(list, name)
                        .is_some_and(|to| to.is_ok_and(is_own))
                };
                self.evaluate_at(part, list, index).is_listed()
                    && (!duplicate_names.contains(name) || leads_here())
            };
            names.exposed.iter().enumerate().map(is_listed).collect()
        })
    }

    pub(super) fn names<'a>(&self, part: &'a ServerView, list: ListKind) -> &'a ExposedNames {
        let items = part.listing.items(list).iter();
        let exposed = items.map(|item| self.expose(part.server, &item.key));
        part.cache.names[list as usize].get_or_init(|| ExposedNames::new(exposed.collect()))
    }

    pub(super) fn pin_hold(
        &self,
        part: &ServerView,
        list: ListKind,
        original: &str,
    ) -> Option<PinHold> {
        let has_pin = list == ListKind::Tools
            && self.layout.server(part.server).is_pinned
            && !part.listing.is_sign_in;
        let tool = has_pin.then(|| part.listing.tool(original))??;
        self.pins.held(part.server, original, tool.fingerprint())
    }

    /// The exposed names that more than one item would have.
    fn duplicate_names(&self, list: ListKind) -> &HashSet<String> {
        self.duplicate_names[list as usize].get_or_init(|| {
            let parts = self.parts.iter();
            let count = parts.clone().map(|part| part.listing.items(list).len());
            let mut seen = HashSet::with_capacity(count.sum());
            let all = parts.flat_map(|part| &self.names(part, list).exposed);
            all.filter(|name| !seen.insert(*name)).cloned().collect()
        })
    }

    fn evaluate_at(&self, part: &ServerView, list: ListKind, index: usize) -> PartialDecision {
        let (server, name) = (part.server, &part.listing.items(list)[index].key);
        let tool_rules = match list {
            _ if part.listing.is_sign_in => return PartialDecision::allow(),
            ListKind::Tools => part.cache.rules(&self.layout, server, index, name),
            _ => &[],
        };
        self.evaluate_matching([self.class_rules(part), tool_rules], list, server, name)
    }

    fn listed_route(&self, part: &ServerView, list: ListKind, index: usize) -> Arc<Route> {
        let (listing, original) = (&part.listing, &part.listing.items(list)[index].key);
        let is_tool = list == ListKind::Tools && !listing.is_sign_in;
        Arc::new(Route {
            is_sign_in: listing.is_sign_in,
            tool: listing.tool(original).filter(|_| is_tool).cloned(),
            held: self.pin_hold(part, list, original),
            ..Route::new(part.server, original, self.evaluate_at(part, list, index))
        })
    }

    fn find_route(&self, list: ListKind, name: &str) -> Option<RouteResult> {
        let mut candidates = self.parts.iter().flat_map(|part| {
            let indices = self.names(part, list).indices_of(name);
            indices.map(move |index| self.listed_route(part, list, index))
        });
        let first = Ok(candidates.next()?);
        let resolve = |current, other| self.resolve_conflict(name, current, other);
        Some(candidates.fold(first, resolve))
    }

    /// Decides between two items with the same exposed name. A hidden item does not compete, or the
    /// error would reveal it. Nor does a held one, or it could disable another tool without
    /// approval.
    fn resolve_conflict(
        &self,
        name: &str,
        current: RouteResult,
        challenger: Arc<Route>,
    ) -> RouteResult {
        let competes = |route: &Route| route.decision.is_listed() && route.held.is_none();
        if challenger.server == self.layout.built_in() && challenger.decision.is_listed() {
            return Ok(challenger);
        }
        let current = current?;
        if !competes(&challenger) {
            return Ok(current);
        } else if !competes(&current) {
            return Ok(challenger);
        }
        let both = [&current, &challenger];
        let server_of = |route: &Route| self.layout.server_name(route.server);
        let [one, other] =
            both.map(|route| format!("`{}` of {}", route.original_name, server_of(route)));
        let cause = format!("{one} and {other} would both have this name");
        for route in both {
            tracing::warn!(server = server_of(route), name, cause, "withheld");
        }
        Err(cause.into())
    }

    /// The validation error of the item that would have this name.
    fn malformed(&self, list: ListKind, name: &str) -> Option<Arc<str>> {
        self.parts.iter().find_map(|part| {
            let found = part.listing.withheld.iter().find(|item| {
                item.list == list
                    && self.expose(part.server, &item.name) == name
                    && self.is_listed(list, part.server, &item.name)
            });
            found.map(|item| item.cause.as_str().into())
        })
    }

    /// Resolves a tool's original name, if that is unambiguous. An MCP App calls its server's tools
    /// by their original names, so these work although they are not listed.
    fn app_alias(&self, list: ListKind, name: &str) -> Option<RouteResult> {
        let in_part = |part: &ServerView| {
            let (listing, tools) = (&part.listing, part.listing.items(list));
            let is_seen = |index| self.evaluate_at(part, list, index).is_listed();
            let has_app = |name| listing.tool(name).is_some_and(|tool| tool.has_app);
            let index = tools.binary_search_by_key(&name, |tool| &tool.key).ok()?;
            let mut names = listing.tool_names().enumerate();
            let is_alias = is_seen(index) && names.any(|(at, name)| has_app(name) && is_seen(at));
            is_alias.then_some(index)
        };
        let parts = self.parts.iter().filter(|_| list == ListKind::Tools);
        let mut owners = parts.filter_map(|part| Some((part, in_part(part)?)));
        let (part, index) = owners.next()?;
        Some(match owners.next() {
            None => Ok(self.listed_route(part, list, index)),
            Some(_) => Err(AMBIGUOUS_ALIAS.into()),
        })
    }
}
