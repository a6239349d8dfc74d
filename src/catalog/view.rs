//! A view: one endpoint over one set of listings, for one class of users.

mod access;
mod render;
mod routes;
mod tool_search;

pub use access::{AccessLevel, ToolAccess};
pub use routes::Route;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::instructions::{self, ServerInstructions};
use super::listing_cache::ListingCache;
use super::listing_set::ListingSet;
use super::names::AUTHENTICATE;
use super::pins::Pins;
use super::search::Corpus;
use super::uris::{self, RouteError};
use super::{Catalog, Endpoint, EndpointId, Layout, ListKind, Listing, ServerId};
use crate::identity::Identity;
use crate::policy::{PartialDecision, Pattern, RuleId, Subject};
use crate::protocol::{Era, Raw};
use render::ListCache;
use routes::RouteResult;

/// What a class of users sees on an endpoint. There may be thousands of views, so each holds only
/// what it cannot share, and computes that on first use. Arrays of two are indexed by list: tools,
/// then prompts.
pub struct View {
    layout: Arc<Layout>,
    pins: Arc<Pins>,
    endpoint: EndpointId,
    /// Any one user of the class.
    user: Arc<Identity>,
    /// The endpoint's servers that the class may see.
    servers: Vec<ServerId>,
    listings: Arc<ListingSet>,
    /// The visible servers that have a listing, followed by the gateway's own tools.
    parts: Vec<ServerView>,
    routes: [RwLock<HashMap<String, RouteResult>>; 2],
    duplicate_names: [OnceLock<HashSet<String>>; 2],
    /// Indexed by list, then by format.
    lists: [[ListCache; 2]; 4],
    /// One permit for each byte of lists that all views together may cache.
    list_budget: Arc<Semaphore>,
    search: OnceLock<Corpus>,
}

/// One server within a view.
struct ServerView {
    server: ServerId,
    listing: Arc<Listing>,
    cache: Arc<ListingCache>,
    /// The whole-server rules that apply to this class of users.
    class_rules: OnceLock<Vec<RuleId>>,
    /// For each item, whether the view lists it.
    listed: [OnceLock<Box<[bool]>>; 2],
}

impl View {
    pub(super) fn new(
        catalog: &Catalog,
        endpoint: EndpointId,
        user: Arc<Identity>,
        listings: Arc<ListingSet>,
    ) -> View {
        let layout = &catalog.layout;
        let mut servers = layout.endpoint(endpoint).servers.clone();
        let policy = layout.policy();
        servers.retain(|server| policy.may_see(Some(&user), layout.server_name(*server)));
        let bare = layout.endpoint(endpoint).only_server();
        let part = |server: ServerId| {
            let listing = listings.get(server)?.clone();
            Some(ServerView {
                server,
                cache: listing.cache(layout, bare == Some(server)),
                listing,
                class_rules: OnceLock::new(),
                listed: Default::default(),
            })
        };
        let listed = servers.iter().copied().chain([layout.built_in()]);
        let parts = listed.filter_map(part).collect();
        View {
            layout: layout.clone(),
            pins: catalog.pins.clone(),
            endpoint,
            user,
            servers,
            listings,
            parts,
            routes: Default::default(),
            duplicate_names: Default::default(),
            lists: Default::default(),
            list_budget: catalog.list_budget.clone(),
            search: OnceLock::new(),
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.layout.endpoint(self.endpoint)
    }

    fn part(&self, server: ServerId) -> Option<&ServerView> {
        self.parts.iter().find(|part| part.server == server)
    }

    pub fn servers(&self) -> &[ServerId] {
        &self.servers
    }

    pub fn listing(&self, server: ServerId) -> Option<&Arc<Listing>> {
        self.listings.get(server)
    }

    /// The server that a URI leads to, and the URI as that server knows it.
    pub fn route_uri(&self, uri: &str) -> Result<(ServerId, String), RouteError> {
        if let Some(server) = self.endpoint().only_server() {
            return Ok((server, uri.to_owned()));
        }
        if let Some((name, original)) = uris::unqualify(uri) {
            let server = self.layout.server_named(self.endpoint, &name);
            return Ok((server.ok_or(RouteError::Unclaimed)?, original));
        }
        let is_listed = |&server: &ServerId| {
            self.part(server).is_some() && self.is_listed(ListKind::Resources, server, uri)
        };
        let server = self.listings.uri_owners().owner(uri, is_listed)?;
        Ok((server, uri.to_owned()))
    }

    pub fn qualify(&self, server: ServerId, uri: &str) -> String {
        uris::qualify(self.layout.server_name(server), uri)
    }

    /// The `instructions` of the endpoint: one server's own, or those of several merged.
    pub fn instructions(&self) -> Option<String> {
        let part = |&server: &ServerId| {
            let listing = self.listing(server)?;
            let mut tools = listing.tool_names();
            let is_seen = self.is_listed(ListKind::Prompts, server, "")
                || tools.any(|tool| self.is_listed(ListKind::Tools, server, tool));
            let instructions = if self.layout.server(server).is_pinned {
                self.pins.approved_instructions(server, listing)
            } else {
                listing.source.description.instructions.clone()
            };
            is_seen.then(|| ServerInstructions {
                server: self.layout.server_name(server),
                prefix: self.layout.prefix(server),
                instructions,
            })
        };
        let parts: Vec<_> = self.servers.iter().filter_map(part).collect();
        match self.endpoint().only_server() {
            Some(_) => parts.first()?.instructions.clone(),
            None => instructions::merge(&parts),
        }
    }

    /// The definitions of the listed tools that best match `query`.
    pub fn search(&self, query: &str, limit: usize, format: Era) -> Vec<Raw> {
        let corpus = self.search.get_or_init(|| tool_search::corpus(self));
        let found = corpus.search(query, limit);
        let render = |tool| tool_search::render(self, tool, format);
        found.into_iter().filter_map(render).collect()
    }

    /// Whether any server's tasks can be relayed to a client of this era.
    pub fn has_tasks(&self, era: Era) -> bool {
        let servers = self.servers.iter().copied();
        let relayed = servers.filter(|server| !self.layout.runs_tasks_in_gateway(*server));
        let mut listings = relayed.filter_map(|server| self.listing(server));
        listings.any(|listing| match era {
            Era::Legacy => listing.capabilities().legacy_tasks,
            Era::Modern => listing.capabilities().modern_tasks,
        })
    }

    /// How long clients may cache a list: the shortest TTL among its servers.
    pub fn ttl_ms(&self, list: ListKind) -> u64 {
        let of = |server: &ServerId| match self.listing(*server) {
            Some(listing) if !list.is_offered(listing.capabilities()) => None,
            Some(listing) => Some(listing.source.ttl_ms[list as usize].unwrap_or(0)),
            None => Some(0),
        };
        self.servers.iter().filter_map(of).min().unwrap_or(0)
    }

    /// Describes a server's item for the policy.
    pub fn subject<'a>(&'a self, list: ListKind, server: ServerId, name: &'a str) -> Subject<'a> {
        let tool = (list == ListKind::Tools).then_some(name);
        let annotations =
            tool.and_then(|name| self.listing(server)?.tool(name)?.annotations.as_ref());
        let uri = matches!(list, ListKind::Resources | ListKind::Templates).then_some(name);
        Subject {
            server: self.layout.server_name(server),
            tool,
            annotations,
            uri,
        }
    }

    /// Whether the server shows only its sign-in tool, which everyone who may see the server gets.
    pub fn needs_sign_in(&self, server: ServerId) -> bool {
        self.listing(server)
            .is_some_and(|listing| listing.is_sign_in)
            && self.servers.contains(&server)
    }

    fn is_listed(&self, list: ListKind, server: ServerId, name: &str) -> bool {
        self.evaluate(list, server, name).is_listed()
    }

    fn evaluate(&self, list: ListKind, server: ServerId, name: &str) -> PartialDecision {
        let whole = match self.part(server) {
            Some(part) => self.class_rules(part),
            None => &self.layout.server(server).rules.whole,
        };
        let tool_rules = match list {
            ListKind::Tools => self.layout.rules_for_tool(server, name),
            _ => Vec::new(),
        };
        self.evaluate_matching([whole, &tool_rules], list, server, name)
    }

    /// Applies the endpoint's scope and then the policy. `rules` must contain every rule for this
    /// class of users whose pattern matches the item.
    fn evaluate_matching(
        &self,
        rules: [&[RuleId]; 2],
        list: ListKind,
        server: ServerId,
        name: &str,
    ) -> PartialDecision {
        let subject = self.subject(list, server, name);
        let (endpoint, policy) = (self.endpoint(), self.layout.policy());
        let includes = |pattern: &Pattern| pattern.matches(subject.target());
        let rules = rules.into_iter().flatten().map(|id| &policy.rules[*id]);
        let is_built_in = server == self.layout.built_in();
        match endpoint.profile() {
            _ if is_built_in && endpoint.offers_built_in(subject.tool) => PartialDecision::allow(),
            _ if is_built_in => PartialDecision::hide("the profile's settings"),
            Some(profile) if !profile.include.iter().any(includes) => {
                PartialDecision::hide("the profile's include")
            }
            _ => policy.evaluate_matching(rules, &self.user, subject),
        }
    }

    fn class_rules<'a>(&self, part: &'a ServerView) -> &'a [RuleId] {
        part.class_rules.get_or_init(|| {
            let whole = &self.layout.server(part.server).rules.whole;
            self.layout.policy().for_user(whole, &self.user)
        })
    }

    /// The name under which this view shows a server's tool or prompt.
    pub fn expose(&self, server: ServerId, original: &str) -> String {
        if self.needs_sign_in(server) && original == AUTHENTICATE {
            self.layout.server(server).naming.sign_in()
        } else if self.endpoint().only_server() == Some(server) {
            original.to_owned()
        } else {
            self.layout.server(server).naming.expose(original)
        }
    }
}
