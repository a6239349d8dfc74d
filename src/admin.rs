//! The admin listener's endpoints: metrics and health.

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::{Map, Value, json};

use crate::gateway::Gateway;
use crate::inbound::http::{Body, with_content_type};
use crate::outbound::State;
use crate::protocol::headers::JSON;

const METRICS_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn serve(gateway: &Gateway, method: &Method, path: &str) -> Response<Body> {
    let (status, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => (
            StatusCode::METHOD_NOT_ALLOWED,
            json!({"error": "only GET is served"}),
        ),
        "/metrics" => match gateway.services.metrics.render() {
            Ok(text) => {
                return with_content_type(StatusCode::OK, METRICS_FORMAT, Bytes::from(text).into());
            }
            Err(error) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                json!({"error": error.to_string()}),
            ),
        },
        "/healthz" => (StatusCode::OK, json!({"alive": true})),
        "/readyz" => readiness(gateway),
        _ => (
            StatusCode::NOT_FOUND,
            json!({"error": "the endpoints are /metrics, /healthz and /readyz"}),
        ),
    };
    with_content_type(status, JSON, Bytes::from(body.to_string()).into())
}

/// Counts only, since this is open to all and a cause may quote a server.
fn readiness(gateway: &Gateway) -> (StatusCode, Value) {
    let count = |state: State| {
        (
            state.as_str().to_owned(),
            gateway
                .server_states()
                .filter(|of| *of == state)
                .count()
                .into(),
        )
    };
    let servers: Map<_, _> = State::ALL.into_iter().map(count).collect();
    let is_ready = gateway.is_ready();
    let status = if is_ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, json!({"ready": is_ready, "servers": servers}))
}
