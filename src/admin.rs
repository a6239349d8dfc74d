//! The admin listener: metrics and health, which need no credential; the API, which always does;
//! and the dashboard, which is a client of that API.

mod api;
mod auth;
mod client;
mod dashboard;
mod guard;
mod published;
mod servers;
mod sessions;
mod test_call;
mod tools;
mod traffic;
mod viewer;
mod why;

pub use client::{AdminClient, AdminClientError, AdminRequest};
pub use published::{Published, data_dir_in_use};
pub use test_call::{TEST_CALL_PATH, serve_forwarded_test_call};
pub use viewer::{Groups, Viewer, operator};
pub use why::{Explanation, WhyArguments, WhyContext, WhyRequest, WhyStep};

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use secrecy::SecretString;
use serde_json::{Map, Value, json};
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::gateway::Gateway;
use crate::http_server::response::with_content_type;
use crate::http_server::{RequestBody, ResponseBody, is_refusing_clients};
use crate::outbound::ServerState;
use crate::protocol::Rope;
use crate::protocol::headers::JSON;
use crate::state::{Store, Vault, generated_secret};
use crate::telemetry::Metrics;
use sessions::{CODE_LIFETIME, SESSION_LIFETIME, TokenStore, token_lease};
use traffic::Traffic;

const METRICS_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
const TOKEN_FILE: &str = "admin-token";

/// Handles the requests on the admin listener. It lasts across reloads.
pub struct Admin {
    /// The gateway of the active configuration.
    gateway: ArcSwap<Gateway>,
    settings: AdminSettings,
    metrics: Arc<Metrics>,
    vault: Vault,
    token: SecretString,
    sessions: TokenStore,
    codes: TokenStore,
    traffic: Traffic,
    started: Instant,
    /// Tracks the test calls, which shutdown waits for.
    running: TaskTracker,
}

/// The addresses of the admin and the main listener. A public URL in the configuration overrides
/// each.
pub struct AdminSettings {
    pub address: SocketAddr,
    pub url: String,
    pub main_url: String,
}

impl AdminSettings {
    fn public_url<'a>(&'a self, config: &'a Config) -> &'a str {
        let configured = config.admin_public_url.as_ref();
        configured.map_or(&self.url, |url| url.as_str().trim_end_matches('/'))
    }

    fn public_main_url<'a>(&'a self, config: &'a Config) -> &'a str {
        let configured = config.public_url.as_ref();
        configured.map_or(&self.main_url, |url| url.as_str().trim_end_matches('/'))
    }
}

type JsonResponse = (StatusCode, Value);

fn error(status: StatusCode, why: impl ToString) -> JsonResponse {
    (status, json!({"error": why.to_string()}))
}

fn bad_request(why: impl ToString) -> JsonResponse {
    error(StatusCode::BAD_REQUEST, why)
}

impl Admin {
    pub fn start(
        gateway: Arc<Gateway>,
        settings: AdminSettings,
        running: TaskTracker,
    ) -> io::Result<Arc<Admin>> {
        let (metrics, vault) = (&gateway.shared.metrics, &gateway.shared.vault);
        let admin = Arc::new(Admin {
            metrics: metrics.clone(),
            vault: vault.clone(),
            token: generated_secret(&gateway.config.data_dir, TOKEN_FILE)?,
            settings,
            sessions: TokenStore::new("session/", SESSION_LIFETIME, vault),
            codes: TokenStore::new("code/", CODE_LIFETIME, vault),
            gateway: ArcSwap::new(gateway),
            traffic: Traffic::default(),
            started: Instant::now(),
            running,
        });
        tokio::spawn(admin.clone().sample_traffic());
        Ok(admin)
    }

    /// Makes the sessions of this replica's admin token valid on the other replicas, until
    /// shutdown.
    pub fn lease_token(&self) {
        let shared = &self.gateway.load().shared;
        if self.vault.store.is_shared() {
            let (vault, stop) = (self.vault.clone(), shared.stop.clone());
            let lease = token_lease::hold(vault, self.token_digest(), stop);
            shared.cleanup.spawn(lease);
        }
    }

    /// Switches to a new configuration's gateway.
    pub fn install(&self, gateway: Arc<Gateway>) {
        self.gateway.store(gateway);
    }

    async fn sample_traffic(self: Arc<Self>) {
        let mut steps = tokio::time::interval(traffic::STEP);
        loop {
            steps.tick().await;
            self.traffic.sample(self.metrics.totals());
        }
    }

    pub fn is_api_path(path: &str) -> bool {
        path.starts_with("/api/")
    }

    /// The response to a request that shutdown has cut short.
    pub fn gone() -> Response<ResponseBody> {
        let why = "the gateway has stopped";
        respond(error(StatusCode::SERVICE_UNAVAILABLE, why))
    }

    pub async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<ResponseBody> {
        let (head, body) = request.into_parts();
        let answered = self.route(&head, RequestBody::new(body)).await;
        let mut response = answered.unwrap_or_else(respond);
        dashboard::add_security_headers(response.headers_mut());
        response
    }

    async fn route(
        &self,
        head: &Parts,
        body: RequestBody,
    ) -> Result<Response<ResponseBody>, JsonResponse> {
        let gateway = self.gateway.load_full();
        guard::admit(head, &gateway.config, &self.settings)
            .map_err(|why| error(StatusCode::FORBIDDEN, why))?;
        let (media_type, body) = match head.uri.path() {
            path if Admin::is_api_path(path) => {
                let mut answer = Rope::with_capacity(0);
                answer.raw(&self.api(&gateway, head, body).await?);
                (JSON, answer.into())
            }
            _ if !matches!(head.method, Method::GET | Method::HEAD) => {
                return Err(error(StatusCode::METHOD_NOT_ALLOWED, "only GET is served"));
            }
            "/metrics" => {
                self.metrics.reset_server_gauges();
                for server in gateway.servers().iter() {
                    server.report_metrics();
                }
                let text = self.metrics.render();
                let text = text.map_err(|cause| error(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
                (METRICS_FORMAT, Bytes::from(text).into())
            }
            "/healthz" => return Ok(respond(health())),
            "/readyz" => return Ok(respond(readiness(&gateway, &self.vault.store))),
            path => {
                let why = "the endpoints are /, /metrics, /healthz, /readyz and /api/";
                let (media_type, text) =
                    dashboard::file(path).ok_or_else(|| error(StatusCode::NOT_FOUND, why))?;
                (media_type, Bytes::from(text).into())
            }
        };
        Ok(with_content_type(StatusCode::OK, media_type, body))
    }
}

fn respond((status, body): JsonResponse) -> Response<ResponseBody> {
    let mut response = with_content_type(status, JSON, Bytes::from(body.to_string()).into());
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

fn health() -> JsonResponse {
    let is_alive = !crate::overload::lag::is_stuck();
    (probe_status(is_alive), json!({"alive": is_alive}))
}

fn probe_status(is_ok: bool) -> StatusCode {
    if is_ok {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

/// Whether the store is reachable. That does not affect readiness: every replica would be unready
/// at once, though most calls still work.
fn store_state(store: &Store) -> &'static str {
    store.check_available().map_or("away", |()| "up")
}

/// The response of `/readyz`. It has only counts, since anyone may read it and a cause may quote a
/// server.
fn readiness(gateway: &Gateway, store: &Store) -> JsonResponse {
    let mut servers = Map::new();
    for state in ServerState::ALL {
        let count = gateway.server_states().filter(|of| *of == state).count();
        servers.insert(state.as_str().to_owned(), count.into());
    }
    let is_ready = gateway.is_ready() && !is_refusing_clients();
    let body = json!({"ready": is_ready, "store": store_state(store), "servers": servers});
    (probe_status(is_ready), body)
}
