//! On which replica a request belongs. It is authorized and counted only where it is served.

use std::sync::Arc;

use crate::catalog::built_in::{CALL_TOOL, LIST_RESOURCES, READ_RESOURCE, SEARCH_TOOLS};
use crate::catalog::{ListKind, ServerId};
use crate::cluster::ReplicaId;
use crate::gateway::call::Caller;
use crate::gateway::servers::Servers;
use crate::gateway::translate::TaskIds;
use crate::outbound::Server;
use crate::output::is_spill_uri;
use crate::protocol::{Method, Object, Raw};

/// The replica that must serve a request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Destination {
    #[default]
    Anywhere,
    /// The user's home.
    Home,
    Replica(ReplicaId),
}

/// A destination, and the server that the request is for if that is known.
pub type Placement<'a> = (Destination, Option<&'a Arc<Server>>);

const HOME: Placement = (Destination::Home, None);
const ANYWHERE: Placement = (Destination::Anywhere, None);

/// Chooses the replica for a request.
#[derive(derive_more::Constructor)]
pub struct ReplicaRouter {
    servers: Arc<Servers>,
    task_ids: Arc<TaskIds>,
}

impl ReplicaRouter {
    pub fn place(&self, caller: &Caller, method: Method, params: &Object) -> Placement<'_> {
        use Method::*;
        match method {
            // They are about the session's stream.
            SetLevel | Subscribe | Unsubscribe => HOME,
            GetTask | UpdateTask | CancelTask | TaskResult => {
                self.place_task(caller, params.get("taskId"))
            }
            Listen => self.place_stream(caller, params),
            _ if !self.has_servers_at_home(caller) => ANYWHERE,
            CallTool => self.place_name(caller, ListKind::Tools, params, true),
            GetPrompt => self.place_name(caller, ListKind::Prompts, params, false),
            ReadResource => self.place_uri(caller, params),
            Complete => {
                let reference = params.object("ref").unwrap_or_default();
                match reference.string("type").as_deref() {
                    Some("ref/prompt") => {
                        self.place_name(caller, ListKind::Prompts, &reference, false)
                    }
                    _ => self.place_uri(caller, &reference),
                }
            }
            // What a user's own instances list is known only where they are.
            Initialize | Discover | ListTools | ListPrompts | ListResources | ListTemplates
            | ListTasks => HOME,
            _ => ANYWHERE,
        }
    }

    fn has_servers_at_home(&self, caller: &Caller) -> bool {
        self.servers
            .at(caller.endpoint)
            .any(|server| server.needs_home())
    }

    fn place_server(&self, server: ServerId) -> Placement<'_> {
        match self.servers.get(server) {
            Some(server) if server.needs_home() => (Destination::Home, Some(server)),
            server => (Destination::Anywhere, server),
        }
    }

    fn place_name(
        &self,
        caller: &Caller,
        list: ListKind,
        params: &Object,
        may_be_meta_tool: bool,
    ) -> Placement<'_> {
        let (view, layout) = (self.servers.view(caller), self.servers.layout());
        let name = params.string("name").unwrap_or_default();
        let inner = || params.object("arguments").unwrap_or_default();
        match view.route(list, &name) {
            Some(Ok(route)) if route.server == layout.built_in() => match &*route.original_name {
                CALL_TOOL if may_be_meta_tool => self.place_name(caller, list, &inner(), false),
                READ_RESOURCE if may_be_meta_tool => self.place_uri(caller, &inner()),
                SEARCH_TOOLS | LIST_RESOURCES => HOME,
                _ => ANYWHERE,
            },
            Some(Ok(route)) => self.place_server(route.server),
            // The user's own instance may list it.
            _ => {
                let fits = |server| layout.guess_original(caller.endpoint, server, &name);
                self.servers
                    .at(caller.endpoint)
                    .filter(|server| fits(server.id()).is_some())
                    .max_by_key(|server| (server.needs_home(), layout.prefix(server.id()).len()))
                    .map_or(HOME, |server| self.place_server(server.id()))
            }
        }
    }

    fn place_uri(&self, caller: &Caller, params: &Object) -> Placement<'_> {
        let uri = params.string("uri").unwrap_or_default();
        if is_spill_uri(&uri) {
            return ANYWHERE;
        }
        let routed = self.servers.view(caller).route_uri(&uri);
        routed.map_or(HOME, |(server, _)| self.place_server(server))
    }

    fn place_task(&self, caller: &Caller, id: Option<&Raw>) -> Placement<'_> {
        let Some((server, replica)) = id.and_then(|id| self.task_ids.origin(caller, id)) else {
            return ANYWHERE;
        };
        let (destination, server) = self.place_server(server);
        (replica.map_or(destination, Destination::Replica), server)
    }

    /// A stream that is only about tasks goes where the first of them is.
    fn place_stream(&self, caller: &Caller, params: &Object) -> Placement<'_> {
        let filter = params.object("notifications").unwrap_or_default();
        let tasks = filter.get("taskIds").and_then(Raw::items);
        let first = tasks.iter().flatten().next();
        match self.place_task(caller, first.filter(|_| filter.iter().count() == 1)) {
            placement @ (Destination::Replica(_), _) => placement,
            _ if self.has_servers_at_home(caller) => HOME,
            _ => ANYWHERE,
        }
    }
}
