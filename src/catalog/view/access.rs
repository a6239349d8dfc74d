//! Reports every tool that the servers offer, with the access that a view gives to it. This is for
//! operators: unlike a client's list, it includes hidden tools.

use serde::{Deserialize, Serialize};

use super::View;
use super::routes::RouteResult;
use crate::catalog::definition::ListItem;
use crate::catalog::{ListKind, PinHold, ServerId};
use crate::identity::Identity;
use crate::policy::Effect;
use crate::protocol::{Object, Raw};

/// What happens when a user calls a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessLevel {
    Allowed,
    /// It depends on the arguments.
    Conditional,
    Ask,
    Denied,
    /// It is new or has changed, and awaits approval.
    Held,
    Hidden,
    /// Its definition is invalid, or its name conflicts with another.
    Withheld,
}

/// One tool of a server, and a user's access to it.
pub struct ToolAccess<'a> {
    /// The exposed name.
    pub name: String,
    pub server: ServerId,
    pub original: &'a str,
    pub is_listed: bool,
    pub access: AccessLevel,
    pub cause: Option<String>,
    pub held: Option<PinHold>,
    /// The definition that the server lists, or `None` if that is invalid.
    offered: Option<&'a Object>,
}

impl ToolAccess<'_> {
    /// The definition that clients get. While a change is held, that is the approved one.
    pub fn definition(&self) -> Option<&Object> {
        match &self.held {
            Some(PinHold::Changed(approved)) => Some(approved),
            _ => self.offered,
        }
    }

    /// The definition under its exposed name.
    pub fn exposed(&self) -> Option<Raw> {
        let definition = self.definition()?.clone();
        Some(definition.with("name", Raw::of(&self.name)).to_raw())
    }
}

impl View {
    /// Every tool of `server`, with `user`'s access to it. `user` must be of the view's class.
    pub fn tool_accesses<'a>(
        &'a self,
        server: ServerId,
        user: &'a Identity,
    ) -> impl Iterator<Item = ToolAccess<'a>> {
        self.listing(server).into_iter().flat_map(move |listing| {
            let valid = listing.items(ListKind::Tools).iter().enumerate();
            let part = self.part(server);
            let malformed = listing.withheld.iter().filter(|item| {
                // If a tool is listed twice, the first definition counts.
                item.list == ListKind::Tools && listing.tool(&item.name).is_none()
            });
            let malformed = malformed.map(move |item| ToolAccess {
                name: self.expose(server, &item.name),
                server,
                original: &item.name,
                is_listed: false,
                access: AccessLevel::Withheld,
                cause: Some(item.cause.clone()),
                held: None,
                offered: None,
            });
            let valid = valid.map(move |(index, item)| {
                let route_result = match part {
                    Some(part) => self.route_at(part, ListKind::Tools, index),
                    None => self.route(ListKind::Tools, &self.expose(server, &item.key)),
                };
                self.tool_access(server, item, route_result, user)
            });
            valid.chain(malformed)
        })
    }

    fn tool_access<'a>(
        &'a self,
        server: ServerId,
        item: &'a ListItem,
        route_result: Option<RouteResult>,
        user: &Identity,
    ) -> ToolAccess<'a> {
        let own = route_result.clone().and_then(Result::ok);
        let own = own.filter(|route| route.server == server && route.original_name == item.key);
        let has_name = own.is_some();
        let route = own.unwrap_or_else(|| self.new_route(ListKind::Tools, server, &item.key));
        let decision = route.decision.decide(user, None);
        let rule = decision.rule.as_deref().unwrap_or("the default");
        let (access, cause) = match (&route_result, &route.held, decision.effect) {
            _ if !route.decision.is_listed() => (AccessLevel::Hidden, rule),
            (Some(Err(cause)), ..) => (AccessLevel::Withheld, &**cause),
            _ if !has_name => (AccessLevel::Withheld, "another tool has this name"),
            (_, Some(PinHold::New), _) => (AccessLevel::Held, "it is new"),
            (_, Some(PinHold::Unread), _) => (AccessLevel::Held, "its pin cannot be read"),
            (_, Some(PinHold::Changed(_)), _) => (AccessLevel::Held, "it has changed"),
            _ if route.decision.reads_arguments() => {
                (AccessLevel::Conditional, "its arguments decide")
            }
            (.., Effect::Hide | Effect::Deny) => (AccessLevel::Denied, rule),
            (.., Effect::Ask) => (AccessLevel::Ask, rule),
            (.., Effect::Allow) => (AccessLevel::Allowed, rule),
        };
        let is_new = matches!(route.held, Some(PinHold::New | PinHold::Unread));
        ToolAccess {
            name: self.expose(server, &item.key),
            server,
            original: &item.key,
            is_listed: !is_new && !matches!(access, AccessLevel::Hidden | AccessLevel::Withheld),
            access,
            cause: (access != AccessLevel::Allowed).then(|| cause.to_owned()),
            held: route.held.clone(),
            offered: Some(&item.definition),
        }
    }
}
