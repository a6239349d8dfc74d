//! From a name as a person has it to the server and the tool that it stands for.

use std::iter::chain;

use itertools::Itertools;

use super::{ExplanationBuilder, WhyContext};
use crate::catalog::{Layout, ListKind, ServerId};

const MAX_LISTED_SERVERS: usize = 20;

/// What a name turned out to mean.
pub(super) enum WhySubject {
    Server(ServerId),
    /// A tool, by its original name.
    Tool(ServerId, String),
}

impl WhyContext<'_> {
    /// Looks a name up as the exposed name, Claude Code's spelling of that, `server__tool` in
    /// original names, a server's name, or a tool's bare name.
    pub(super) fn find(&self, asked: &str, builder: &mut ExplanationBuilder) -> Option<WhySubject> {
        let (layout, view) = (self.catalog.layout(), &self.user_view.view);
        let rest = asked.strip_prefix("mcp__");
        let behind_gateway = rest.and_then(|rest| Some(rest.split_once("__")?.1));
        let spellings = [Some(asked), rest, behind_gateway].into_iter().flatten();
        let strategies = [Self::exposed, Self::guessed, Self::server, Self::bare];
        for (strategy, name) in strategies.iter().cartesian_product(spellings) {
            let Some(subject) = strategy(self, name) else {
                continue;
            };
            if let WhySubject::Tool(server, original) = &subject {
                builder.alias =
                    Some(view.expose(*server, original)).filter(|exposed| exposed != name);
                if original == name {
                    self.mention_same_names(*server, name, builder);
                }
            }
            return Some(subject);
        }

        let mut servers: Vec<_> = self.ids().map(|id| layout.server_name(id)).collect();
        let name = behind_gateway.unwrap_or(asked);
        let prefix = format!("{:.200}", name.split("__").next().unwrap_or_default());
        servers.sort_by_cached_key(|server| strsim::levenshtein(server, &prefix));
        let has_more = servers.len() > MAX_LISTED_SERVERS;
        let others = if has_more { " and others" } else { "" };
        servers.truncate(MAX_LISTED_SERVERS);
        let verdict = match servers[..] {
            [] => "no server is configured".into(),
            _ => format!(
                "no server `{prefix}` is configured, and none offers such a tool; the servers are {}{others}",
                servers.join(", ")
            ),
        };
        let says = "the name fits no configured server";
        builder.unlisted("config", says, verdict);
        None
    }

    /// A bare name is answered for one server, which may not be the one that was meant.
    fn mention_same_names(&self, chosen: ServerId, name: &str, builder: &mut ExplanationBuilder) {
        let layout = self.catalog.layout();
        let is_other = |server: &_| *server != chosen && self.offers(*server, name);
        let qualified = |server| format!("`{}__{name}`", layout.server_name(server));
        let others = self.ids().filter(is_other).take(MAX_LISTED_SERVERS);
        let others = others.map(qualified).join(", ");
        if !others.is_empty() {
            let chosen = layout.server_name(chosen);
            let says = format!("this is about `{chosen}`; for another server, ask about {others}");
            builder.pass("config", says);
        }
    }

    fn offers(&self, server: ServerId, original: &str) -> bool {
        let (user, view) = (&self.user_view.user, &self.user_view.view);
        let mut offers = view.tool_accesses(server, user);
        offers.any(|offer| offer.original == original)
    }

    fn ids(&self) -> impl Iterator<Item = ServerId> + Clone {
        self.catalog.layout().server_ids().iter().copied()
    }

    fn exposed(&self, name: &str) -> Option<WhySubject> {
        let (user, view) = (&self.user_view.user, &self.user_view.view);
        if let Some(Ok(route)) = view.route(ListKind::Tools, name) {
            return Some(WhySubject::Tool(route.server, route.original_name.clone()));
        }
        let mut offers = self.ids().flat_map(|id| view.tool_accesses(id, user));
        let offer = offers.find(|offer| offer.name == name)?;
        Some(WhySubject::Tool(offer.server, offer.original.into()))
    }

    /// Splits a name into a server and a tool. One server's name may begin another's, so a split
    /// whose tool is listed comes first.
    fn guessed(&self, name: &str) -> Option<WhySubject> {
        let (layout, view) = (self.catalog.layout(), &self.user_view.view);
        let guesses = self.ids().flat_map(|server| {
            let in_original_names = name.strip_prefix(layout.server_name(server));
            let by_prefix = layout.guess_original(Layout::MERGED, server, name);
            let by_prefix = by_prefix.filter(|guess| *guess != name);
            let by_name = in_original_names.and_then(|rest| rest.strip_prefix("__"));
            chain(by_prefix, by_name).map(move |guess| (server, guess))
        });
        let is_absent = |server, guess| {
            view.listing(server)
                .is_none_or(|listing| listing.tool(guess).is_none())
        };
        let (server, original) =
            guesses.min_by_key(|(server, guess)| (is_absent(*server, guess), guess.len()))?;
        Some(WhySubject::Tool(server, original.into()))
    }

    fn server(&self, name: &str) -> Option<WhySubject> {
        let layout = self.catalog.layout();
        let found = self.ids().find(|id| layout.server_name(*id) == name);
        found.map(WhySubject::Server)
    }

    /// Finds a server that offers a tool of this name, or else one whose tools go by their bare
    /// names.
    fn bare(&self, name: &str) -> Option<WhySubject> {
        let view = &self.user_view.view;
        let offers_it = |server: &_| self.offers(*server, name);
        let would_be_bare = |server: &_| view.expose(*server, name) == name;
        let offering = self.ids().find(offers_it);
        let server = offering.or_else(|| self.ids().find(would_be_bare))?;
        Some(WhySubject::Tool(server, name.into()))
    }
}
