//! The admin API's routes. docs/admin-api.md is their reference.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use http::StatusCode;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::auth::{AdminUser, not_an_admin, store_failed};
use super::viewer::{UserView, Viewer, known_users};
use super::why::{WhyContext, WhyRequest};
use super::{Admin, JsonResponse, bad_request, error, servers, test_call, tools};
use crate::approvals::{Approval, SettleError};
use crate::auth::bearer;
use crate::gateway::Gateway;
use crate::http_server::{RequestBody, mark_authenticated};
use crate::identity::Identity;
use crate::outbound::Server;
use crate::protocol::Raw;

/// The largest body that is read before its sender is authenticated.
const MAX_SIGN_IN_BODY: u64 = 1024;

impl Admin {
    pub(super) async fn api(
        &self,
        gateway: &Arc<Gateway>,
        head: &Parts,
        mut body: RequestBody,
    ) -> Result<Raw, JsonResponse> {
        let segments = head.uri.path().split('/').skip(2);
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> = segments.map(decode).collect();
        let path: Vec<_> = segments.iter().map(|segment| &**segment).collect();
        let (route, bearer) = ((head.method.as_str(), &path[..]), bearer(&head.headers));
        match route {
            ("GET", ["sign-in"]) => {
                let config = &gateway.config;
                let login = config.auth.as_ref().and_then(|auth| auth.login.as_ref());
                let base = self.settings.public_main_url(config);
                let url = login.map(|_| format!("{base}/account/dashboard"));
                return Ok(Raw::of(&json!({"provider": url})));
            }
            ("POST", ["session"]) if bearer.is_none() && body.is_within(MAX_SIGN_IN_BODY) => {
                let body = read(&mut body).await?;
                let given: Value = serde_json::from_slice(&body).unwrap_or_default();
                let code = given["code"].as_str().unwrap_or_default();
                let user = self.redeem_code(gateway, code).await?;
                return Ok(Raw::of(&self.begin_session(&user).await?));
            }
            ("DELETE", ["session"]) if let Some(token) = bearer => {
                let ended = self.sessions.take(token).await.map_err(store_failed)?;
                if ended.is_some() {
                    return Ok(Raw::EMPTY_OBJECT);
                }
            }
            _ => {}
        }

        let user = self.authenticate(gateway, bearer).await?;
        mark_authenticated(head);
        let waiting = async || {
            let waiting = gateway.approvals.waiting(user.approver()).await;
            waiting.map_err(approval_error)
        };
        // The overview must work while the store is unreachable, which is when an operator needs it
        // most.
        let waiting_count = async || match self.vault.store.check_available() {
            Ok(()) => waiting().await.map(|waiting| waiting.len()),
            Err(_) => Ok(0),
        };
        let answer = match route {
            ("GET", ["session"]) => {
                json!({"name": user.identity.label(), "isAdmin": user.is_admin, "waiting": waiting_count().await?})
            }
            ("POST", ["session"]) => self.begin_session(&user).await?,
            ("POST", ["links"]) => self.new_link(&user).await?,
            ("GET", ["approvals"]) => {
                gateway.reconcile().await.map_err(approval_error)?;
                let to_json = |approval: Approval| {
                    let mut to_json = json!(approval);
                    to_json["objection"] = approval.objection(user.approver()).into();
                    to_json
                };
                json!({"approvals": waiting().await?.into_iter().map(to_json).collect::<Value>()})
            }
            ("POST", ["approvals", id, verb @ ("approve" | "decline")]) => {
                let settled = gateway.decide_approval(id, user.approver(), *verb == "approve");
                json!(settled.await.map_err(approval_error)?)
            }
            // The routes above are open to approvers. The rest are only for admins.
            _ if !user.is_admin => return Err(not_an_admin()),
            ("GET", ["status"]) => self.status(gateway, waiting_count().await?),
            ("GET", ["reload"]) => gateway.reload_status(),
            ("GET", ["servers"]) => json!({"servers": servers::all(gateway)}),
            ("GET", ["servers", name]) => servers::detail(gateway, servers::named(gateway, name)?),
            ("POST", ["servers", name, "reconnect"]) => {
                servers::reconnect(gateway, servers::named(gateway, name)?, &user).await?
            }
            ("GET", ["tools"]) => list_tools(gateway, user, query(head)?, query(head)?).await?,
            ("GET", ["users"]) => users(gateway),
            ("POST", ["why"]) => explain(gateway, &user, &read(&mut body).await?).await?,
            ("POST", ["call"]) => {
                let body = read(&mut body).await?;
                let call = test_call::call(gateway, user.identity, &body, gateway.cluster());
                return self.running.track_future(call).await;
            }
            ("GET", ["calls"]) => {
                #[derive(Deserialize)]
                struct Since {
                    after: Option<u64>,
                }
                let Since { after } = query(head)?;
                return Ok(Raw::of(&self.metrics.feed.poll(after)));
            }
            ("GET", ["traffic"]) => self.traffic.report(self.metrics.totals()),
            _ => {
                let why = "the admin API has no such method and path";
                return Err(error(StatusCode::NOT_FOUND, why));
            }
        };
        Ok(Raw::of(&answer))
    }

    fn status(&self, gateway: &Gateway, waiting: usize) -> Value {
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "url": format!("{}/mcp", self.settings.public_main_url(&gateway.config)),
            "uptimeSeconds": self.started.elapsed().as_secs(),
            "ready": gateway.is_ready(),
            "store": super::store_state(&self.vault.store),
            "running": self.metrics.in_flight.get(),
            "waiting": waiting,
            "reload": gateway.reload_status(),
            "warnings": gateway.config.warnings(),
            "replica": gateway.cluster().map(|cluster| cluster.status()),
            "servers": servers::all(gateway),
        })
    }
}

async fn list_tools(
    gateway: &Arc<Gateway>,
    user: AdminUser,
    viewer: Viewer,
    filter: tools::ToolQuery,
) -> Result<Value, JsonResponse> {
    if let Some(name) = &filter.server {
        servers::named(gateway, name)?;
    }
    let (gateway, user_view) = (gateway.clone(), user_view(gateway, &user, &viewer)?);
    let state =
        async |server: &Arc<Server>| (server.id(), server.state_for(&user_view.principal).await);
    let states = join_all(gateway.servers().iter().map(state)).await;
    let states = states.into_iter().collect();
    // Thousands of tools would hold up the calls that share this thread.
    let listed =
        tokio::task::spawn_blocking(move || tools::list(&gateway, &user_view, &states, &filter));
    listed
        .await
        .map_err(|cause| error(StatusCode::INTERNAL_SERVER_ERROR, cause))
}

async fn explain(gateway: &Gateway, user: &AdminUser, body: &Bytes) -> Result<Value, JsonResponse> {
    let request: WhyRequest = serde_json::from_slice(body).map_err(bad_request)?;

    let context = WhyContext {
        config: &gateway.config,
        catalog: &gateway.catalog,
        mask: &gateway.mask,
        store: &gateway.shared.store,
        gateway: Some(gateway),
        user_view: user_view(gateway, user, &request.viewer)?,
    };
    let explanation = context.explain(&request.name, request.arguments.as_ref());
    Ok(json!(explanation.await.map_err(approval_error)?))
}

fn users(gateway: &Gateway) -> Value {
    let users = known_users(&gateway.config, seen(gateway));
    let profiles = gateway.config.profiles.iter().map(|profile| &*profile.name);
    json!({"users": users.iter().map(|user| tools::user(user)).collect::<Value>(), "profiles": profiles.collect::<Value>()})
}

fn user_view(
    gateway: &Gateway,
    user: &AdminUser,
    viewer: &Viewer,
) -> Result<UserView, JsonResponse> {
    let (catalog, requester) = (&gateway.catalog, user.identity.clone());
    let authenticator = gateway.authenticator.as_ref();
    let claims = authenticator.map(|known| &*known.groups_claims);
    viewer
        .resolve(&gateway.config, catalog, requester, seen(gateway), claims)
        .map_err(bad_request)
}

/// The users whose tokens were recently verified.
fn seen(gateway: &Gateway) -> Vec<Arc<Identity>> {
    let authenticator = gateway.authenticator.as_ref();
    authenticator.map_or_else(Vec::new, |known| known.cached_identities())
}

fn query<T: DeserializeOwned>(head: &Parts) -> Result<T, JsonResponse> {
    serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).map_err(bad_request)
}

async fn read(body: &mut RequestBody) -> Result<Bytes, JsonResponse> {
    let bytes = body.read().await;
    bytes.map_err(|(status, why)| error(status, why.message()))
}

fn approval_error(why: impl Into<SettleError>) -> JsonResponse {
    let why = why.into();
    let status = match why {
        SettleError::Unknown => StatusCode::NOT_FOUND,
        SettleError::Forbidden(_) => StatusCode::FORBIDDEN,
        SettleError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    error(status, why)
}
