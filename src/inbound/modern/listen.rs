//! `subscriptions/listen`: a request whose response is the stream of changes that it asked for.

use futures_util::future::join_all;
use futures_util::stream::{self, Stream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::gateway::{Caller, Failure, Subscriptions};
use crate::inbound::frames::{ClientFrame, ClientReply, complete};
use crate::inbound::peer::ClientContext;
use crate::outbound::Topic;
use crate::overload;
use crate::protocol::{ClientCapabilities, Method, Object, Raw, Request, RpcError, meta};

/// The notifications that a client asks for. The acknowledgement repeats those that were accepted.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListenFilter {
    #[serde(skip_serializing_if = "is_unset")]
    tools_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "is_unset")]
    prompts_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "is_unset")]
    resources_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_subscriptions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_ids: Option<Vec<String>>,
}

fn is_unset(flag: &Option<bool>) -> bool {
    *flag != Some(true)
}

pub fn listen(
    peer: &ClientContext,
    caller: Caller,
    request: Request,
    capabilities: ClientCapabilities,
) -> Result<impl Stream<Item = ClientFrame> + use<>, RpcError> {
    let (gateway, filter) = (peer.gateway, request.params.get("notifications"));
    let invalid = || RpcError::invalid_params("Invalid params: `notifications` is not a filter");
    let mut filter: ListenFilter = filter.and_then(Raw::parse).ok_or_else(invalid)?;
    let [tasks, resources] = [&filter.task_ids, &filter.resource_subscriptions]
        .map(|names| names.as_ref().map_or(0, Vec::len));
    if tasks > 0 && !capabilities.has(ClientCapabilities::TASKS) {
        return Err(Failure::missing_capability(ClientCapabilities::TASKS));
    } else if tasks + resources > Subscriptions::MAX {
        return Err(Subscriptions::too_many());
    } else if !peer.can_stream {
        return Err(RpcError::invalid_request(
            "Invalid request: listening needs `Accept: text/event-stream`",
        ));
    }
    let permit = overload::admit_stream(&caller.principal.user, gateway.authenticator.is_some())
        .map_err(RpcError::not_run)?;
    let lists = [
        (filter.tools_list_changed, Method::ToolsChanged),
        (filter.prompts_list_changed, Method::PromptsChanged),
        (filter.resources_list_changed, Method::ResourcesChanged),
    ];
    let wanted = lists.into_iter().filter(|(flag, _)| !is_unset(flag));
    let methods = wanted.map(|(_, method)| method).collect();
    let subscriptions = Subscriptions::start(gateway, caller, peer.bearer_token(), methods);
    // A copy, so that a stream of many hours does not pin the buffer that its request came in.
    let id = request.id.bytes().map(|id| id.to_vec());
    let id = Raw::Memory(id.unwrap_or_default().into());
    let (draining, expiry) = (gateway.draining.clone(), peer.identity.expiry());

    let acknowledged = async move {
        let (uris, ids) = (&mut filter.resource_subscriptions, &mut filter.task_ids);
        tokio::join!(
            subscribe_all(&subscriptions, uris, Topic::Resource),
            subscribe_all(&subscriptions, ids, Topic::Task),
        );
        let accepted = Object::new().with("notifications", Raw::of(&filter));
        let first = notification(&id, Method::Acknowledged, accepted);
        let changes = stream::unfold((subscriptions, id.clone(), draining), async |open| {
            let (subscriptions, id, draining) = &open;
            let (method, params) = draining.run_until_cancelled(subscriptions.next()).await??;
            Some((notification(id, method, params), open))
        });
        let last = stream::iter([id]).map(|id| closing(&id));
        stream::iter([first])
            .chain(changes.take_until(expiry))
            .chain(last)
    };
    Ok(permit.attach_to_stream(stream::once(Box::pin(acknowledged)).flatten()))
}

/// Subscribes to each name, and leaves those that were refused out of the acknowledgement.
async fn subscribe_all(
    subscriptions: &Subscriptions,
    names: &mut Option<Vec<String>>,
    topic: fn(String) -> Topic,
) {
    let tries = names.take().into_iter().flatten().map(|name| async move {
        let subscribed = subscriptions.subscribe(topic(name.clone())).await;
        subscribed.is_ok().then_some(name)
    });
    let accepted: Vec<_> = join_all(tries).await.into_iter().flatten().collect();
    *names = (!accepted.is_empty()).then_some(accepted);
}

fn with_subscription_id(id: &Raw, mut message: Object) -> Object {
    message.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION_ID, id.clone()));
    message
}

fn notification(id: &Raw, method: Method, params: Object) -> ClientFrame {
    ClientFrame::notification(method, &with_subscription_id(id, params))
}

/// The final result, which tells the client that the stream ends on purpose.
pub fn closing(id: &Raw) -> ClientFrame {
    let result = complete(with_subscription_id(id, Object::new()));
    ClientFrame::Reply(ClientReply::ok(id, result))
}
