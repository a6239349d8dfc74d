//! Forwards a test call to the replica that has the user's instance. The admin token differs
//! between replicas, so the verified identity is sent instead of a credential.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::admin::{JsonResponse, bad_request, error, respond};
use crate::cluster::{self, Cluster, ForwardOutcome, ForwardRetry, Home, misdirected};
use crate::gateway::Gateway;
use crate::http_server::{RequestBody, ResponseBody};
use crate::identity::Identity;
use crate::net::explain;
use crate::protocol::{Raw, Rope};

pub const TEST_CALL_PATH: &str = "/replica/trial";

/// Sends the call to the user's home. Returns `None` if it is to be made here.
pub async fn send_home(
    cluster: &Cluster,
    identity: &Identity,
    body: &Bytes,
) -> Option<Result<Raw, JsonResponse>> {
    // The identity is the first line, and the admin API's body follows it.
    let first = serde_json::to_vec(identity).unwrap_or_default();
    let message = Bytes::from([&first[..], b"\n", body].concat());
    let make = || cluster::request(TEST_CALL_PATH, message.clone());
    let sent = cluster.send_to_home(&identity.user, ForwardRetry::OnlyIfUnsent, make);
    let cause = match sent.await {
        ForwardOutcome::NotSent => return None,
        ForwardOutcome::MaybeRan(cause) => cause,
        ForwardOutcome::Answered(response) => match (response.status(), response.collect().await) {
            (StatusCode::OK, Ok(answer)) => return Some(Ok(Raw::Memory(answer.to_bytes()))),
            (status, Ok(error_body)) => {
                let error_body = serde_json::from_slice(&error_body.to_bytes()).unwrap_or_default();
                return Some(Err((status, error_body)));
            }
            (_, Err(broken)) => cluster.record_lost_request(&explain(&broken)),
        },
    };
    let why = format!("the call may have run, but {cause}");
    Some(Err(error(StatusCode::BAD_GATEWAY, why)))
}

pub async fn serve_forwarded_test_call(
    gateway: &Arc<Gateway>,
    request: Request<Incoming>,
) -> Response<ResponseBody> {
    let mut message = RequestBody::new(request.into_body());
    let mut first = message.read().await.unwrap_or_default();
    let body = first.split_off(memchr::memchr(b'\n', &first).unwrap_or_default());
    let Ok(identity) = serde_json::from_slice::<Arc<Identity>>(&first) else {
        return respond(bad_request("the call did not reach its replica whole"));
    };
    if let Some(cluster) = gateway.cluster()
        && let Ok(Home::There(_)) = cluster.find_uncached(&identity.user).await
    {
        return misdirected();
    }
    let answer = super::call(gateway, identity, &body.slice(1.min(body.len())..), None).await;
    answer.map_or_else(respond, |answer| {
        let mut whole = Rope::with_capacity(0);
        whole.raw(&answer);
        Response::new(whole.into())
    })
}
