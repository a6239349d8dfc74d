//! The part of the catalog that the configuration fixes: servers, endpoints and policy.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use super::names::{CALL_TOOL, LIST_RESOURCES, Naming, READ_RESOURCE, SEARCH_TOOLS};
use crate::config::{Config, HookPoint, Profile, RESERVED_NAME, ServerConfig};
use crate::identity::Identity;
use crate::policy::{Pattern, Policy, RuleId, RuleIndex, ServerRules};

/// Identifies a server across reloads. At start-up it is the server's index in the configuration,
/// and the gateway's own tools come last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub usize);

impl<T> Index<ServerId> for Vec<T> {
    type Output = T;

    fn index(&self, id: ServerId) -> &T {
        &self[id.0]
    }
}

impl<T> IndexMut<ServerId> for Vec<T> {
    fn index_mut(&mut self, id: ServerId) -> &mut T {
        &mut self[id.0]
    }
}

/// The index of an endpoint. It is valid for one layout only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub usize);

/// The servers, endpoints and policy of one configuration.
pub struct Layout {
    /// Indexed by server id. An unused id has an empty name.
    servers: Vec<ServerLayout>,
    ids: Vec<ServerId>,
    built_in: ServerId,
    endpoints: Vec<Endpoint>,
    by_name: HashMap<String, EndpointId>,
    policy: Policy,
    rule_index: RuleIndex,
    /// Whether large results are spilled. A bridge leaves that to the gateway behind it.
    pub spills: bool,
}

/// How a server is named, and how pins, rules, limits and hooks affect it.
#[derive(Default)]
pub(super) struct ServerLayout {
    pub naming: Naming,
    pub rules: ServerRules,
    pub is_pinned: bool,
    distinguishes_tools: bool,
    decides_by_definition: bool,
    runs_tasks_in_gateway: bool,
}

impl ServerLayout {
    fn new(config: &Config, server: &ServerConfig) -> ServerLayout {
        let (name, policy) = (&server.name, &config.policy);
        let reaches = |patterns: &[Pattern]| patterns.iter().any(|one| one.reaches(name));
        let mut hooked = config.hooks.iter().flat_map(|hook| &hook.patterns);
        let (mut hooks, mut limits) = (config.hooks.iter(), config.limits.iter());
        ServerLayout {
            naming: Naming::new(name, &server.prefix, &server.rename, config.max_name_length),
            rules: policy.rules_about(name),
            is_pinned: server.pin,
            distinguishes_tools: server.pin
                || policy.singles_out_tools_of(name)
                || limits.clone().any(|limit| limit.singles_out_tools_of(name))
                || hooked.any(|one| one.singles_out_tools_of(name)),
            decides_by_definition: server.pin || policy.reads_tools_of(name),
            runs_tasks_in_gateway: hooks
                .any(|hook| hook.on != HookPoint::Call && reaches(&hook.patterns))
                || limits.any(|limit| limit.concurrent.is_some() && reaches(&limit.patterns)),
        }
    }
}

/// One MCP endpoint: `/mcp`, a profile or a single server.
#[derive(Default)]
pub struct Endpoint {
    /// What follows `/mcp/`.
    pub name: String,
    profile: Option<Profile>,
    only_server: Option<ServerId>,
    /// The configured servers that may be visible here.
    pub servers: Vec<ServerId>,
}

impl Endpoint {
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Whether servers' tools are found through `search_tools` instead of being listed.
    pub fn searches_tools(&self) -> bool {
        self.profile().is_some_and(|profile| profile.searches_tools)
    }

    pub(super) fn offers_built_in(&self, tool: Option<&str>) -> bool {
        match tool {
            Some(SEARCH_TOOLS | CALL_TOOL) => self.searches_tools(),
            Some(LIST_RESOURCES | READ_RESOURCE) => {
                self.profile().is_some_and(|profile| profile.resource_tools)
            }
            _ => true,
        }
    }

    /// The server, if this endpoint serves a single one under its original names.
    pub fn only_server(&self) -> Option<ServerId> {
        self.only_server
    }
}

impl Layout {
    /// The endpoint at `/mcp`.
    pub const MERGED: EndpointId = EndpointId(0);
    /// The first server's own endpoint, unless policy hides that server.
    pub const FIRST_SERVER: EndpointId = EndpointId(1);

    pub fn new(config: &Config, spills: bool) -> Layout {
        let built_in = ServerId(config.servers.len());
        let ids = (0..built_in.0).map(ServerId).collect();
        Layout::with_ids(config, spills, ids, built_in)
    }

    /// Builds a layout in which the configured servers have the given `ids`, in order.
    pub fn with_ids(
        config: &Config,
        spills: bool,
        ids: Vec<ServerId>,
        built_in: ServerId,
    ) -> Layout {
        let policy = &config.policy;
        let configured = || ids.iter().copied().zip(&config.servers);
        let named = configured().map(|(id, server)| (id, &server.name));
        let visible = Vec::from_iter(named.filter(|(_, name)| policy.may_see(None, name)));
        let mut endpoints = vec![Endpoint {
            servers: visible.iter().map(|(id, _)| *id).collect(),
            ..Endpoint::default()
        }];
        endpoints.extend(visible.iter().map(|&(id, name)| Endpoint {
            name: name.clone(),
            profile: None,
            only_server: Some(id),
            servers: vec![id],
        }));
        for profile in &config.profiles {
            let includes = |name| profile.include.iter().any(|pattern| pattern.reaches(name));
            let included = visible.iter().filter(|(_, name)| includes(name));
            endpoints.push(Endpoint {
                name: profile.name.clone(),
                profile: Some(profile.clone()),
                only_server: None,
                servers: included.map(|(id, _)| *id).collect(),
            });
        }
        let names = endpoints.iter().map(|endpoint| endpoint.name.clone());

        let highest = ids.iter().fold(built_in, |highest, id| highest.max(*id));
        let mut servers = Vec::from_iter((0..=highest.0).map(|_| ServerLayout::default()));
        servers[built_in].naming = Naming::new(RESERVED_NAME, RESERVED_NAME, &[], usize::MAX);
        for (id, server) in configured() {
            servers[id] = ServerLayout::new(config, server);
        }
        Layout {
            rule_index: policy.index(servers.iter().map(|server| &server.rules)),
            by_name: names.zip((0..).map(EndpointId)).collect(),
            servers,
            ids,
            built_in,
            endpoints,
            policy: policy.clone(),
            spills,
        }
    }

    /// The ids of the configured servers, in the configuration's order.
    pub fn server_ids(&self) -> &[ServerId] {
        &self.ids
    }

    /// One more than the highest server id.
    pub fn server_count(&self) -> usize {
        self.servers.len()
    }

    /// The id under which the gateway's own tools are listed.
    pub fn built_in(&self) -> ServerId {
        self.built_in
    }

    pub fn server_name(&self, server: ServerId) -> &str {
        &self.servers[server].naming.server
    }

    pub fn prefix(&self, server: ServerId) -> &str {
        &self.servers[server].naming.prefix
    }

    pub(super) fn server(&self, server: ServerId) -> &ServerLayout {
        &self.servers[server]
    }

    pub fn endpoint(&self, id: EndpointId) -> &Endpoint {
        &self.endpoints[id.0]
    }

    /// The endpoint at `/mcp/<name>`.
    pub fn endpoint_named(&self, name: &str) -> Option<EndpointId> {
        self.by_name.get(name).copied()
    }

    pub fn server_named(&self, endpoint: EndpointId, name: &str) -> Option<ServerId> {
        let mut servers = self.endpoint(endpoint).servers.iter().copied();
        servers.find(|server| self.server_name(*server) == name)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether the endpoint exists for this user. A hidden server's does not.
    pub fn is_open_to(&self, endpoint: EndpointId, user: &Identity) -> bool {
        let only = self.endpoint(endpoint).only_server();
        only.is_none_or(|server| self.policy.may_see(Some(user), self.server_name(server)))
    }

    pub(super) fn rules_for_tool(&self, server: ServerId, tool: &str) -> Vec<RuleId> {
        let (rules, name) = (&self.servers[server].rules, self.server_name(server));
        self.policy
            .rules_for_tool(&self.rule_index, rules, name, tool)
    }

    /// Whether a decision on one of the server's tools depends on its definition, and so must be
    /// made again if that changes.
    pub fn decides_by_definition(&self, server: ServerId) -> bool {
        let server = self.servers.get(server.0);
        server.is_some_and(|server| server.decides_by_definition)
    }

    /// Whether the gateway runs the server's tasks itself instead of relaying them. A relayed task
    /// would outlive its call, and so escape the call's hooks and concurrency limits.
    pub fn runs_tasks_in_gateway(&self, server: ServerId) -> bool {
        let server = self.servers.get(server.0);
        server.is_some_and(|server| server.runs_tasks_in_gateway)
    }

    /// Whether a tool name that `server` does not list may be sent to it. Not if policy
    /// distinguishes its tools, because the name might be another spelling of a refused one.
    pub fn forwards_unlisted_tools(&self, server: ServerId) -> bool {
        let server = self.servers.get(server.0);
        server.is_none_or(|server| !server.distinguishes_tools)
    }

    /// The original name behind `exposed`, if `server` could be the one to list it. This only
    /// picks the servers that are worth waiting for; calls are routed by table.
    pub fn guess_original<'a>(
        &'a self,
        endpoint: EndpointId,
        server: ServerId,
        exposed: &'a str,
    ) -> Option<&'a str> {
        match self.endpoint(endpoint).only_server {
            Some(_) => Some(exposed),
            None => self.servers[server].naming.guess_original(exposed),
        }
    }
}
