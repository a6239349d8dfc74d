//! From the name, URI or task id in a request to the server and the name that it knows.

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use itertools::Itertools;

use crate::catalog::{ListKind, Route, RouteError};
use crate::gateway::call::{Call, Caller};
use crate::gateway::failure::Failure;
use crate::gateway::observe::CallObserver;
use crate::gateway::servers::Servers;
use crate::gateway::sign_in;
use crate::gateway::target::Target;
use crate::gateway::translate::TaskIds;
use crate::outbound::Server;
use crate::output::is_spill_uri;
use crate::policy::PartialDecision;
use crate::protocol::{Method, Object, Raw, RpcError, strict};

/// The longest name that is forwarded without being listed, since each rule that could match it
/// reads all of it.
const MAX_UNLISTED_NAME: u64 = 16 << 10;

fn invalid(why: &str) -> Failure {
    Failure::invalid_params(format!("Invalid params: {why}"))
}

fn string_param(params: &Object, name: &str) -> Result<Raw, Failure> {
    match params.get(name) {
        Some(value) if value.string().is_some() => Ok(value.clone()),
        _ => Err(invalid(&format!("`{name}` must be a string"))),
    }
}

/// Finds the target of a call in the caller's view of the catalog.
#[derive(derive_more::Constructor)]
pub struct Resolver {
    servers: Arc<Servers>,
    task_ids: Arc<TaskIds>,
    /// Whether there is stored output, whose URIs lead to the built-in backend.
    has_spills: bool,
}

impl Resolver {
    pub async fn resolve(
        &self,
        call: &Call,
        observer: &mut CallObserver<'_>,
    ) -> Result<Target, Failure> {
        let Call { caller, params, .. } = call;
        let (list, name) = match call.method {
            Method::CallTool => (ListKind::Tools, string_param(params, "name")?),
            Method::GetPrompt => (ListKind::Prompts, string_param(params, "name")?),
            Method::ReadResource => (ListKind::Resources, string_param(params, "uri")?),
            Method::Complete => {
                let reference = params.object("ref").unwrap_or_default();
                strict::check_keys(&reference, &strict::REFERENCE)
                    .map_err(RpcError::invalid_params)?;
                match reference.string("type").as_deref() {
                    Some("ref/prompt") => (ListKind::Prompts, string_param(&reference, "name")?),
                    Some("ref/resource") => (ListKind::Resources, string_param(&reference, "uri")?),
                    _ => return Err(invalid("`ref` must refer to a prompt or a resource")),
                }
            }
            _ => return self.resolve_task(caller, string_param(params, "taskId")?),
        };
        let arguments = params.get_non_null("arguments");
        if arguments.is_some_and(|arguments| !arguments.is_object()) {
            return Err(invalid("`arguments` must be an object"));
        }
        if list == ListKind::Resources {
            return Box::pin(self.resolve_uri(caller, name)).await;
        }
        if let Some(target) = self.look_up(caller, list, &name)? {
            return Ok(target);
        }
        observer.pause();
        let found = Box::pin(self.resolve_unlisted(call, list, name, observer)).await;
        observer.resume();
        found
    }

    fn look_up(
        &self,
        caller: &Caller,
        list: ListKind,
        name: &Raw,
    ) -> Result<Option<Target>, Failure> {
        let view = self.servers.view(caller);
        let text = name.string().unwrap_or_default();
        match view.route(list, &text) {
            // A hidden name goes the way of an unknown one, so that the two cannot be told apart.
            Some(Ok(route)) if !route.decision.is_listed() => Ok(None),
            Some(Ok(route)) => Ok(Some(Target::new(view, route, list, name.clone()))),
            Some(Err(cause)) => {
                let cause = self.servers.mask().excerpt(&cause);
                Err(RpcError::invalid_params(format!("`{text:.200}` is withheld: {cause}")).into())
            }
            None => Ok(None),
        }
    }

    /// Resolves a name that is not listed, by starting the caller's instances of the servers that
    /// may have it.
    async fn resolve_unlisted(
        &self,
        call: &Call,
        list: ListKind,
        name: Raw,
        observer: &mut CallObserver<'_>,
    ) -> Result<Target, Failure> {
        let (caller, layout) = (&call.caller, self.servers.layout());
        let text = name.string().unwrap_or_default();
        self.servers.load_user_listings(caller).await;
        if let Some(target) = self.look_up(caller, list, &name)? {
            return Ok(target);
        } else if name.size() > MAX_UNLISTED_NAME {
            return Err(Failure::unknown(list, &name));
        }
        let view = self.servers.view(caller);
        let guess = |server: &Server| layout.guess_original(caller.endpoint, server.id(), &text);
        let has_prefix = |server: &Server| !layout.prefix(server.id()).is_empty();
        let servers = || self.servers.at(caller.endpoint);
        // With no prefix a server fits every name, and is asked only about those that fit no other.
        let fits_a_prefix = servers().any(|server| has_prefix(server) && guess(server).is_some());
        let could_have_it = servers().filter(|server| {
            // A server's state is no business of a user from whom the name would be hidden.
            let route = |guess| view.new_route(list, server.id(), guess);
            (has_prefix(server) || !fits_a_prefix)
                && guess(server).is_some_and(|guess| route(guess).decision.is_listed())
        });
        let mut starts: FuturesUnordered<_> = could_have_it
            .map(|server| async move { (server, server.ensure_connected(&caller.principal).await) })
            .collect();
        let mut down = None;
        while let Some((server, started)) = starts.next().await {
            if let Err(error) = started {
                down = Some((server, error));
            } else if let Some(target) = self.look_up(caller, list, &name)? {
                return Ok(target);
            }
        }
        if let Some((server, error)) = down.filter(|(server, _)| !server.config().disabled) {
            observer.server = Some(server.id());
            sign_in::sign_in_and_connect(call, server, error).await?;
        }

        let view = self.servers.view(caller);
        let forwards =
            |server: &_| list != ListKind::Tools || layout.forwards_unlisted_tools(*server);
        let only_server = view.endpoint().only_server().filter(forwards);
        let route = match (view.route(list, &text), only_server) {
            (Some(Ok(route)), _) => route,
            (_, Some(server)) => view.new_route(list, server, &text),
            _ => return Err(Failure::unknown(list, &name)),
        };
        Ok(Target::new(view, route, list, name.clone()))
    }

    pub async fn resolve_uri(&self, caller: &Caller, uri: Raw) -> Result<Target, Failure> {
        let text = uri.string().unwrap_or_default();
        let mut view = self.servers.view(caller);
        let mut routed = view.route_uri(&text);
        if self.has_spills && is_spill_uri(&text) {
            routed = Ok((self.servers.layout().built_in(), text.to_string()));
        } else if routed == Err(RouteError::Unclaimed) {
            self.servers.wait_for_listings(caller).await;
            view = self.servers.view(caller);
            routed = view.route_uri(&text);
        }
        match routed {
            Ok((server, original)) => {
                let route = view.new_route(ListKind::Resources, server, &original);
                Ok(Target::new(view, route, ListKind::Resources, uri.clone()))
            }
            Err(RouteError::Unclaimed) => Err(Failure::unknown(ListKind::Resources, &uri)),
            Err(RouteError::Contested(servers)) => {
                let choice = |&server: &_| {
                    let name = self.servers.layout().server_name(server);
                    format!("{:.300} for `{name}`", view.qualify(server, &text))
                };
                let choices = servers.iter().map(choice).join(", or ");
                let message = format!("Several servers have this URI. Use {choices}");
                Err(Failure::invalid_params(message))
            }
        }
    }

    /// Resolves a task id. It is sealed to its user, so holding it proves that the call behind it
    /// was allowed.
    pub fn resolve_task(&self, caller: &Caller, id: Raw) -> Result<Target, Failure> {
        let (view, layout) = (self.servers.view(caller), self.servers.layout());
        let is_served =
            |server| view.servers().contains(&server) && !layout.runs_tasks_in_gateway(server);
        let task = self.task_ids.open(caller, &id);
        let Some((server, original)) = task.filter(|(server, _)| is_served(*server)) else {
            return Err(Failure::invalid_params("Task not found"));
        };
        let route = Arc::new(Route::new(server, &original, PartialDecision::allow()));
        Ok(Target::new(view, route, ListKind::Tools, id))
    }
}
