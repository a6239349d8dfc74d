//! Explaining why a tool is or is not listed and callable. It asks the catalog and the rules that
//! a gateway would, over the stored listings, so it needs no running gateway and starts no server.

use std::sync::Arc;

use http::Method;
use serde::Serialize;

use super::{StartError, because, services};
use crate::admin::Remote;
use crate::approvals::{Approval, Approvals, Standing};
use crate::catalog::{Held, Layout, List, Route, View};
use crate::config::{Config, HookPoint, ServerConfig};
use crate::identity::{Identity, Principal};
use crate::outbound::{self, Entry, Services, State};
use crate::policy::{Effect, Target};
use crate::protocol::Raw;

pub struct Inquiry {
    pub name: String,
    pub user: Arc<Identity>,
    pub arguments: Option<Raw>,
}

#[derive(Default, Serialize)]
pub struct Explanation {
    pub listed: bool,
    pub callable: bool,
    /// One sentence.
    pub verdict: String,
    /// What each gate had to say, in the order in which a call meets them.
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub gate: &'static str,
    pub says: String,
}

impl Explanation {
    fn note(&mut self, gate: &'static str, says: impl Into<String>) {
        self.findings.push(Finding {
            gate,
            says: says.into(),
        });
    }
}

pub async fn why(config: &Config, inquiry: &Inquiry) -> Result<Explanation, StartError> {
    let services = services::open(config, true).await?;
    for (id, server) in config.servers.iter().enumerate() {
        outbound::restore(&Entry::new(id, server.clone(), services.clone())).await;
    }
    let (user, mut explanation) = (&inquiry.user, Explanation::default());
    let who = Principal {
        user: user.user.clone(),
        session: None,
    };
    let view = services.catalog.view(Layout::MERGED, &who, user);
    let groups = if user.groups.is_empty() {
        "no group".into()
    } else {
        user.groups.join(", ")
    };
    explanation.note("user", format!("{}, in {groups}", user.name));

    let name = inquiry.name.as_str();
    let route = match find(&services, &view, name) {
        Ok(route) => route,
        Err(verdict) => {
            return Ok(Explanation {
                verdict,
                ..explanation
            });
        }
    };
    let Some(server) = config.servers.get(route.server) else {
        let verdict = "It is the gateway's own, and offered whatever the rules say.".into();
        return Ok(Explanation {
            listed: true,
            callable: true,
            verdict,
            ..explanation
        });
    };
    let stopped = why_not_started(&services, server).await?;
    let live = live_state(config, &server.name).await;
    let is_down = live
        .as_ref()
        .is_some_and(|(state, _)| state != State::Connected.as_str());
    let state = stopped
        .clone()
        .or(live.map(|(state, cause)| format!("{state}: {cause}")));
    let state = state
        .unwrap_or_else(|| "allowed to start; no running gateway was reached for its state".into());
    explanation.note("server", format!("{}: {state}", server.name));
    let listing = view.listing(route.server);
    let is_absent = listing.is_some_and(|listing| listing.tool(&route.original).is_none());
    explanation.note(
        "listing",
        match listing {
            None => format!(
                "none is stored yet, so the server is taken to have a tool `{}`",
                route.original
            ),
            Some(listing) if is_absent => {
                let nearest = listing
                    .tool_names()
                    .min_by_key(|name| strsim::levenshtein(name, &route.original));
                let nearest = nearest
                    .map(|name| format!("; the nearest is `{name}`"))
                    .unwrap_or_default();
                format!("the server has no tool `{}`{nearest}", route.original)
            }
            Some(_) => format!(
                "the server's `{}`, exposed as `{}`",
                route.original,
                view.expose(route.server, &route.original)
            ),
        },
    );

    let (subject, arguments) = (
        view.subject(List::Tools, route.server, &route.original),
        inquiry.arguments.as_ref(),
    );
    config
        .policy
        .explain(user, subject, arguments)
        .into_iter()
        .for_each(|line| explanation.note("rule", line));
    let judgement = route.ruling.decide(user, arguments);
    let rule = judgement.rule.as_deref().unwrap_or("the default");
    let reason = judgement
        .reason
        .as_ref()
        .map(|reason| format!(" {reason}"))
        .unwrap_or_default();
    note_later_gates(
        config,
        Target::tool(&server.name, &route.original),
        &mut explanation,
    );

    let was_never_up = is_down && listing.is_none();
    explanation.listed = stopped.is_none()
        && !was_never_up
        && !is_absent
        && route.ruling.is_listed()
        && !matches!(route.held, Some(Held::New));
    explanation.callable =
        explanation.listed && !is_down && route.held.is_none() && judgement.effect >= Effect::Ask;
    explanation.verdict = match (judgement.effect, &route.held) {
        _ if stopped.is_some() => "Not listed: its server is not started.".into(),
        _ if was_never_up => {
            "Not listed: its server is not connected, and has yet to list its tools.".into()
        }
        _ if is_absent => "Not listed: its server does not offer it.".into(),
        _ if !route.ruling.is_listed() => format!("Not listed: hidden by {rule}."),
        (_, Some(Held::New)) => {
            "Not listed: it is new, and held by `pin` until `trunkline approve`.".into()
        }
        (Effect::Hide | Effect::Deny, _) => {
            format!("Listed, but this call is denied by {rule}.{reason}")
        }
        (_, Some(Held::Changed(_))) => {
            "Listed as it was: it has changed, and is held by `pin` until `trunkline approve`."
                .into()
        }
        _ if is_down => "Listed, but its server is not connected.".into(),
        (Effect::Ask, _) if judgement.approvers.is_empty() => {
            format!("Listed, and callable once confirmed, by {rule}.{reason}")
        }
        (Effect::Ask, _) => {
            format!("Listed, and callable once an approver has approved, by {rule}.{reason}")
        }
        (Effect::Allow, _) => format!("Listed and callable, by {rule}."),
    };
    Ok(explanation)
}

/// By the exposed name, Claude Code's spelling of that, or `server__tool` in original names.
fn find(services: &Services, view: &View, name: &str) -> Result<Arc<Route>, String> {
    let layout = services.catalog.layout();
    let unprefixed = name
        .strip_prefix("mcp__")
        .into_iter()
        .flat_map(|rest| [Some(rest), rest.split_once("__").map(|(_, rest)| rest)]);
    for name in std::iter::once(name).chain(unprefixed.flatten()) {
        if let Some(found) = view.route(List::Tools, name) {
            return found
                .cloned()
                .map_err(|cause| format!("Not listed: it is withheld, since {cause}."));
        }
        let guess = |server| {
            let in_original_names = name
                .strip_prefix(layout.server_name(server))
                .and_then(|rest| rest.strip_prefix("__"));
            Some((
                server,
                layout
                    .guess_original(Layout::MERGED, server, name)
                    .filter(|guess| *guess != name)
                    .or(in_original_names)?,
            ))
        };
        if let Some((server, original)) = (0..layout.server_count()).find_map(guess) {
            let listed = view
                .route(List::Tools, &view.expose(server, original))
                .and_then(Result::ok)
                .filter(|route| route.server == server);
            return Ok(listed
                .cloned()
                .unwrap_or_else(|| view.new_route(List::Tools, server, original)));
        }
    }
    let servers: Vec<_> = (0..layout.built_in())
        .map(|server| layout.server_name(server))
        .collect();
    Err(format!(
        "Not listed: the name is not `<server>__<tool>` for any of the servers: {}.",
        servers.join(", ")
    ))
}

async fn why_not_started(
    services: &Services,
    server: &ServerConfig,
) -> Result<Option<String>, StartError> {
    if server.disabled {
        return Ok(Some("disabled".into()));
    } else if let Some(cause) = &server.blocked {
        return Ok(Some(format!("blocked: {cause}")));
    }
    let Some((key, _)) = Approval::of_server(server) else {
        return Ok(None);
    };
    let approval = Approvals(services.store.clone())
        .get(&key)
        .await
        .map_err(because("cannot read the approvals"))?;
    let is_waiting = approval.is_none_or(|approval| approval.standing == Standing::Waiting);
    Ok(is_waiting.then(|| {
        "blocked: it comes from another client's file, and waits for `trunkline approve`".into()
    }))
}

/// The state and its cause, if a gateway is running.
async fn live_state(config: &Config, server: &str) -> Option<(String, String)> {
    let answer = Remote::find(None, None, &config.data_dir)
        .ok()??
        .send(Method::GET, &["servers"])
        .await
        .ok()?
        .ok()?;
    let server = answer["servers"]
        .as_array()?
        .iter()
        .find(|one| one["name"] == server)?;
    Some((
        server["state"].as_str()?.into(),
        server["cause"].as_str()?.into(),
    ))
}

/// Limits and hooks depend on the moment, so they are named and not tried.
fn note_later_gates(config: &Config, target: Target, explanation: &mut Explanation) {
    for limit in config
        .limits
        .iter()
        .filter(|limit| limit.patterns.iter().any(|one| one.matches(target)))
    {
        explanation.note("limit", format!("{} counts its calls", limit.label));
    }
    for hook in config
        .hooks
        .iter()
        .filter(|hook| hook.patterns.iter().any(|one| one.matches(target)))
    {
        let what = match hook.on {
            HookPoint::Call => "call",
            HookPoint::Result => "result",
            HookPoint::Question => "questions",
        };
        explanation.note(
            "hook",
            format!("{} may deny or change its {what}", hook.label),
        );
    }
}
