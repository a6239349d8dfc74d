//! One user's tools, searched and paged here so that a client of the API never needs them all.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::viewer::UserView;
use crate::catalog::{AccessLevel, ServerId, ToolAccess};
use crate::gateway::Gateway;
use crate::identity::Identity;
use crate::outbound::ServerState;

#[derive(Deserialize)]
pub struct ToolQuery {
    /// Words that must all be in the name or the description.
    q: Option<String>,
    pub server: Option<String>,
    access: Option<AccessLevel>,
    listed: Option<bool>,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub fn user(user: &Identity) -> Value {
    json!({"name": user.name, "label": user.label(), "id": user.user, "groups": user.groups})
}

pub fn list(
    gateway: &Gateway,
    UserView { user, view, .. }: &UserView,
    states: &HashMap<ServerId, (ServerState, String)>,
    filter: &ToolQuery,
) -> Value {
    let (layout, mask) = (gateway.layout(), &gateway.mask);
    let query = filter.q.as_deref().unwrap_or_default().to_lowercase();
    let words: Vec<_> = query.split_whitespace().collect();
    let only = view.endpoint().only_server();
    let (mut found, mut servers) = (Vec::new(), Vec::new());
    for &id in layout.server_ids().iter().chain([&layout.built_in()]) {
        if only.is_some_and(|only| only != id && id != layout.built_in()) {
            continue;
        }
        let name = layout.server_name(id);
        let mut tools: Vec<_> = view.tool_accesses(id, user).collect();
        match states.get(&id) {
            Some((state, cause)) => {
                // The sign-in tool is none of the server's own, and is gone once its user has connected.
                let is_sign_in_only = view.listing(id).is_some_and(|listing| listing.is_sign_in);
                tools.retain(|_| !is_sign_in_only || *state == ServerState::NeedsAuth);
                let own = if is_sign_in_only { &[] } else { &tools[..] };
                let listed = own.iter().filter(|tool| tool.is_listed).count();
                servers.push(json!({"name": name, "state": state.as_str(), "cause": cause, "listed": listed, "tools": own.len()}));
            }
            None => tools.retain(|tool| tool.is_listed),
        }
        if filter.server.as_ref().is_none_or(|wanted| wanted == name) {
            let matching = tools.into_iter().filter(|tool| {
                filter.access.is_none_or(|access| access == tool.access)
                    && filter.listed.is_none_or(|listed| listed == tool.is_listed)
            });
            let ranked = |tool| Some((words_not_in_name(&tool, &words)?, tool));
            found.extend(matching.filter_map(ranked));
        }
    }
    found.sort_by_key(|(rank, _)| *rank);

    let page = found
        .iter()
        .skip(filter.offset.unwrap_or(0))
        .take(filter.limit.unwrap_or(usize::MAX));
    let row = |(_, tool): &(usize, ToolAccess)| {
        json!({
            "name": tool.name,
            "server": layout.server_name(tool.server),
            "original": tool.original,
            "description": mask.excerpt(&description(tool)),
            "listed": tool.is_listed,
            "access": tool.access,
            "cause": tool.cause.as_deref().map(|cause| mask.excerpt(cause)),
        })
    };
    json!({"user": self::user(user), "total": found.len(), "tools": page.map(row).collect::<Value>(), "servers": servers})
}

/// Ranks a search match by how many of the words are only in the description. Returns `None` if a
/// word is in neither the name nor the description.
fn words_not_in_name(tool: &ToolAccess, words: &[&str]) -> Option<usize> {
    let names = format!("{} {}", tool.name, tool.original).to_lowercase();
    let elsewhere = Vec::from_iter(words.iter().filter(|word| !names.contains(**word)));
    if elsewhere.is_empty() {
        return Some(0);
    }
    let description = description(tool).to_lowercase();
    let has_all = elsewhere.iter().all(|word| description.contains(**word));
    has_all.then_some(elsewhere.len())
}

fn description<'a>(tool: &'a ToolAccess) -> std::borrow::Cow<'a, str> {
    let description = tool
        .definition()
        .and_then(|definition| definition.string("description"));
    description.unwrap_or_default()
}
