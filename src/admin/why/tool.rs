//! The gates between a server's listing and the user's list: definition, name and profile.

use super::gates::{Explainer, covers};
use super::{ExplanationBuilder, WhyContext};
use crate::catalog::{AccessLevel, ServerId, ToolAccess};
use crate::gateway;
use crate::protocol::Raw;

impl WhyContext<'_> {
    pub(super) async fn tool_gates(
        &self,
        id: ServerId,
        original: &str,
        arguments: Option<&Raw>,
        builder: &mut ExplanationBuilder,
    ) {
        let (user, view) = (&self.user_view.user, &self.user_view.view);
        let offer = view
            .tool_accesses(id, user)
            .find(|offer| offer.original == original);
        builder.definition = offer.as_ref().and_then(ToolAccess::exposed);
        let Some(server) = self.settings_of(id) else {
            builder.passes = " and callable, whatever the rules say".into();
            if !offer.is_some_and(|offer| offer.is_listed) {
                let says = "only a profile with `tools: search` or `resourceTools` has it";
                builder.unlisted("profile", says, "this endpoint does not offer it");
            }
            return;
        };
        let mut explainer = Explainer {
            context: self,
            id,
            server,
            original,
            offer: offer.as_ref(),
            arguments,
            builder,
        };
        if explainer.listing_gate() && explainer.name_gate() && explainer.profile_gate() {
            let Ok(()) = gateway::admit(&mut explainer).await;
        }
    }
}

/// Each of these gates returns whether the later ones have anything to check.
impl Explainer<'_> {
    fn listing_gate(&mut self) -> bool {
        let (original, builder) = (self.original, &mut *self.builder);
        match (self.context.user_view.view.listing(self.id), self.offer) {
            (None, _) => builder.pass(
                "listing",
                format!("none is stored yet, so the server is taken to have a tool `{original}`"),
            ),
            (Some(listing), None) => {
                let short = format!("{original:.200}");
                let nearest = listing
                    .tool_names()
                    .min_by_key(|name| strsim::levenshtein(&format!("{name:.200}"), &short));
                let hint = nearest.map_or("its list is empty".into(), |name| {
                    format!("the nearest is `{name}`")
                });
                let says = format!("the server has no tool `{short}`; {hint}");
                builder.unlisted("listing", says, "its server does not offer it");
                return false;
            }
            (_, Some(offer)) if offer.definition().is_none() => {
                let cause = offer.cause.as_deref().unwrap_or_default();
                let verdict = format!("it is withheld, since {cause}");
                builder.unlisted("definition", cause, verdict);
                return false;
            }
            _ => builder.pass("listing", format!("the server offers `{original}`")),
        }
        true
    }

    fn name_gate(&mut self) -> bool {
        let (server, original, builder) = (self.server, self.original, &mut *self.builder);
        let exposed = self.context.user_view.view.expose(self.id, original);
        if let Some(offer) = self.offer
            && let (AccessLevel::Withheld, Some(cause)) = (&offer.access, &offer.cause)
        {
            let says = format!("`{exposed}`: {cause}; change a `prefix` or a `rename`");
            builder.unlisted("name", says, format!("it is withheld, since {cause}"));
            return false;
        }
        let renamed = server.rename.iter().find(|(from, _)| from == original);
        let how = match renamed {
            _ if exposed == original => "",
            Some((_, to)) if exposed.ends_with(to) => ", by `rename`",
            _ if !exposed.ends_with(original) => ", shortened or respelled to fit every client",
            _ if server.prefix != server.name => ", by `prefix`",
            _ => "",
        };
        builder.pass("name", format!("it is exposed as `{exposed}`{how}"));
        true
    }

    fn profile_gate(&mut self) -> bool {
        let (id, target, builder) = (self.id, self.target(), &mut *self.builder);
        let endpoint = self.context.user_view.view.endpoint();
        let name = &endpoint.name;
        let is_included = match endpoint.profile() {
            Some(profile) => covers(&profile.include, target),
            None => endpoint.only_server().is_none_or(|only| only == id),
        };
        builder.is_searched = endpoint.searches_tools();
        if !is_included {
            let says = format!("/mcp/{name} does not include it");
            builder.unlisted("profile", says, format!("it is not part of `{name}`"));
        } else if builder.is_searched {
            let says = format!("/mcp/{name} includes it, behind `trunkline__search_tools`");
            builder.pass("profile", says);
        } else if endpoint.profile().is_some() {
            builder.pass("profile", format!("/mcp/{name} includes it"));
        }
        is_included
    }
}
