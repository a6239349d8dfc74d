//! The admin API's test call: one ordinary tool call through the pipeline, always as the
//! authenticated user.

mod forward;

pub use forward::{TEST_CALL_PATH, serve_forwarded_test_call};

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::{JsonResponse, bad_request, error, viewer};
use crate::cluster::Cluster;
use crate::gateway::{Destination, Gateway};
use crate::identity::Identity;
use crate::inbound::direct;
use crate::protocol::{Method, Object, Raw, strict};

const MEMBERS: [&str; 3] = ["name", "arguments", "profile"];

/// Makes the call, and returns an object with the `result` or the `error` that a client would get.
/// With `cluster`, it is made at the user's home if it belongs there.
pub async fn call(
    gateway: &Arc<Gateway>,
    identity: Arc<Identity>,
    body: &Bytes,
    cluster: Option<&Arc<Cluster>>,
) -> Result<Raw, JsonResponse> {
    let params = Object::parse(body).filter(|_| !strict::nests_too_deep(body));
    let mut params = params.ok_or_else(|| bad_request("the body must be a JSON object"))?;
    strict::check_keys(&params, &MEMBERS).map_err(bad_request)?;
    for (key, _) in params.iter() {
        let key = key.name();
        if !MEMBERS.contains(&&*key) {
            let why = format!(
                "`{key:.100}` is not `name`, `arguments` or `profile`; a call is always your own"
            );
            return Err(bad_request(why));
        }
    }
    let profile = params.remove("profile").unwrap_or(Raw::NULL);
    let profile = profile.parse::<Option<String>>();
    let profile = profile.ok_or_else(|| bad_request("`profile` must be a string"))?;
    let endpoint = viewer::endpoint(gateway.layout(), profile.as_deref()).map_err(bad_request)?;
    if gateway.draining.is_cancelled() {
        let why = "the gateway is shutting down";
        return Err(error(StatusCode::SERVICE_UNAVAILABLE, why));
    }

    let caller = direct::caller(identity, endpoint, "admin-api");
    if let Some(cluster) = cluster
        && let (Destination::Home, _) = gateway.route_to_replica(&caller, Method::CallTool, &params)
        && let Some(answer) = forward::send_home(cluster, &caller.identity, body).await
    {
        return answer;
    }
    let answer = match direct::call_tool(gateway, caller, params).await {
        Ok(result) => Object::new().with("result", result.to_raw()),
        Err(error) => Object::new().with("error", error.members().to_raw()),
    };
    Ok(answer.to_raw())
}
