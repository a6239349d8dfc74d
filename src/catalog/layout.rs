//! The part of the catalog that the configuration fixes: servers, endpoints, and who decides.

use std::collections::HashMap;

use super::built_in::{CALL_TOOL, LIST_RESOURCES, READ_RESOURCE, SEARCH_TOOLS};
use super::names::Naming;
use crate::config::{Config, HookPoint, Profile, RESERVED_NAME};
use crate::identity::Identity;
use crate::policy::{Limits, Pattern, Policy, Ruling, Subject, Target};

/// A server's place in the configuration. The gateway's own tools come last.
pub type ServerId = usize;
pub type EndpointId = usize;

pub struct Layout {
    servers: Vec<Naming>,
    endpoints: Vec<Endpoint>,
    by_name: HashMap<String, EndpointId>,
    policy: Policy,
    /// By configured server.
    guards: Vec<Guards>,
    /// Whether results are capped, which a bridge leaves to the gateway behind it.
    pub spills: bool,
}

/// What follows for a server from the policy about it.
#[derive(Clone, Copy, Default)]
struct Guards {
    is_pinned: bool,
    tells_tools_apart: bool,
    judges_definitions: bool,
    keeps_tasks: bool,
}

pub struct Endpoint {
    /// What follows `/mcp/`.
    pub name: String,
    scope: Scope,
    /// The configured servers of which something may be seen here.
    pub servers: Vec<ServerId>,
}

enum Scope {
    All,
    Profile(Profile),
    Server(ServerId),
}

impl Endpoint {
    pub fn profile(&self) -> Option<&Profile> {
        match &self.scope {
            Scope::Profile(profile) => Some(profile),
            _ => None,
        }
    }

    /// Whether search stands in for the listing of servers' tools.
    pub fn searches_tools(&self) -> bool {
        self.profile().is_some_and(|profile| profile.searches_tools)
    }

    fn offers_built_in(&self, tool: Option<&str>) -> bool {
        match tool {
            Some(SEARCH_TOOLS | CALL_TOOL) => self.searches_tools(),
            Some(LIST_RESOURCES | READ_RESOURCE) => {
                self.profile().is_some_and(|profile| profile.resource_tools)
            }
            _ => true,
        }
    }

    /// The server that is served here under its own names.
    pub fn only_server(&self) -> Option<ServerId> {
        match self.scope {
            Scope::Server(server) => Some(server),
            _ => None,
        }
    }
}

impl Layout {
    /// `/mcp`.
    pub const MERGED: EndpointId = 0;
    /// The first server under its own names, unless policy hides it.
    pub const FIRST_SERVER: EndpointId = 1;

    pub fn new(config: &Config, spills: bool) -> Layout {
        let policy = &config.policy;
        let is_seen = |name: &str| policy.may_see(None, name);
        let named = || {
            let names = config.servers.iter().map(|server| server.name.as_str());
            names.enumerate().filter(|(_, name)| is_seen(name))
        };
        let servers = named().map(|(id, _)| id).collect();
        let mut endpoints = vec![Endpoint {
            name: String::new(),
            scope: Scope::All,
            servers,
        }];
        for (id, name) in named() {
            endpoints.push(Endpoint {
                name: name.to_owned(),
                scope: Scope::Server(id),
                servers: vec![id],
            });
        }
        for profile in &config.profiles {
            let included = |name| profile.include.iter().any(|pattern| pattern.reaches(name));
            let servers = named()
                .filter(|(_, name)| included(name))
                .map(|(id, _)| id)
                .collect();
            endpoints.push(Endpoint {
                name: profile.name.clone(),
                scope: Scope::Profile(profile.clone()),
                servers,
            });
        }
        let by_name = endpoints
            .iter()
            .enumerate()
            .map(|(id, endpoint)| (endpoint.name.clone(), id))
            .collect();

        let max_length = config.max_name_length;
        let configured = config
            .servers
            .iter()
            .map(|server| Naming::new(&server.name, &server.prefix, &server.rename, max_length));
        let built_in = Naming::new(RESERVED_NAME, RESERVED_NAME, &[], usize::MAX);
        let servers = configured.chain([built_in]).collect();
        let limits = Limits::new(&config.limits, false);
        let guards = config.servers.iter().map(|server| {
            let name = &server.name;
            let reaches = |patterns: &[Pattern]| patterns.iter().any(|one| one.reaches(name));
            let mut hooked = config.hooks.iter().flat_map(|hook| &hook.patterns);
            Guards {
                is_pinned: server.pin,
                tells_tools_apart: server.pin
                    || policy.singles_out_tools_of(name)
                    || limits.singles_out_tools_of(name)
                    || hooked.any(|one| one.singles_out_tools_of(name)),
                judges_definitions: server.pin || policy.reads_tools_of(name),
                keeps_tasks: config
                    .hooks
                    .iter()
                    .any(|hook| hook.on != HookPoint::Call && reaches(&hook.patterns))
                    || config
                        .limits
                        .iter()
                        .any(|limit| limit.concurrent.is_some() && reaches(&limit.patterns)),
            }
        });
        Layout {
            guards: guards.collect(),
            servers,
            endpoints,
            by_name,
            policy: policy.clone(),
            spills,
        }
    }

    pub fn server_count(&self) -> usize {
        self.servers.len()
    }

    pub fn built_in(&self) -> ServerId {
        self.servers.len() - 1
    }

    pub fn server_name(&self, server: ServerId) -> &str {
        &self.servers[server].server
    }

    pub(super) fn naming(&self, server: ServerId) -> &Naming {
        &self.servers[server]
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// The endpoint at `/mcp/<name>`.
    pub fn endpoint_named(&self, name: &str) -> Option<EndpointId> {
        self.by_name.get(name).copied()
    }

    pub fn server_named(&self, endpoint: EndpointId, name: &str) -> Option<ServerId> {
        let mut servers = self.endpoints[endpoint].servers.iter().copied();
        servers.find(|server| self.server_name(*server) == name)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether the endpoint exists for this user. A hidden server's does not.
    pub fn is_open_to(&self, endpoint: EndpointId, user: &Identity) -> bool {
        let only = self.endpoints[endpoint].only_server();
        only.is_none_or(|server| self.policy.may_see(Some(user), self.server_name(server)))
    }

    pub(super) fn ruling(
        &self,
        endpoint: EndpointId,
        user: &Identity,
        server: ServerId,
        subject: Subject,
    ) -> Ruling {
        let target = Target {
            server: subject.server,
            tool: subject.tool,
        };
        match &self.endpoints[endpoint].scope {
            _ if server == self.built_in()
                && self.endpoints[endpoint].offers_built_in(subject.tool) =>
            {
                Ruling::allow()
            }
            _ if server == self.built_in() => Ruling::hide("the profile's settings"),
            Scope::Profile(profile) if !profile.include.iter().any(|one| one.matches(target)) => {
                Ruling::hide("the profile's include")
            }
            _ => self.policy.ruling(user, subject),
        }
    }

    pub(super) fn is_pinned(&self, server: ServerId) -> bool {
        self.guards(server).is_pinned
    }

    /// Whether a decision on a tool holds only for the definition that it was made on.
    pub fn judges_definitions(&self, server: ServerId) -> bool {
        self.guards(server).judges_definitions
    }

    /// Whether the gateway runs the server's tasks itself. A task that went to its client would
    /// outlive its call, and with that the hooks and the count that belong to the call.
    pub fn keeps_tasks(&self, server: ServerId) -> bool {
        self.guards(server).keeps_tasks
    }

    fn guards(&self, server: ServerId) -> Guards {
        self.guards.get(server).copied().unwrap_or_default()
    }

    /// Whether a name that `server` does not list may be sent to it. Where anything tells its tools
    /// apart, that name might be another spelling of one that is refused.
    pub fn forwards_unlisted_tools(&self, server: ServerId) -> bool {
        !self.guards(server).tells_tools_apart
    }

    /// The original name behind `exposed`, if `server` could be the one to list it. This only
    /// picks the servers that are worth waiting for; calls are routed by table.
    pub fn guess_original<'a>(
        &'a self,
        endpoint: EndpointId,
        server: ServerId,
        exposed: &'a str,
    ) -> Option<&'a str> {
        match self.endpoints[endpoint].scope {
            Scope::Server(_) => Some(exposed),
            _ => self.servers[server].guess_original(exposed),
        }
    }
}
