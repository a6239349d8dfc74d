//! A server whose small tool first asks its client to fill in a form, and repeats the answer.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::{Reply, Server, event, plain};
use crate::era::{EVENT_STREAM, Era};

pub const SERVER: &str = "asking";
/// A modern question's name among `inputRequests`.
const KEY: &str = "form";

/// The legacy calls that wait for an answer, by the id of their question.
static WAITING: Mutex<BTreeMap<String, oneshot::Sender<Value>>> = Mutex::new(BTreeMap::new());

/// The parameters of the question that a call with these arguments raises.
pub fn form(arguments: &Value) -> Value {
    let field = |number| {
        let schema = json!({ "type": "string", "description": "What to write in this field" });
        (format!("field{number}"), schema)
    };
    let fields: Map<_, _> = (0..arguments["fields"].as_u64().unwrap_or(0))
        .map(field)
        .collect();
    json!({
        "mode": "form",
        "message": format!("Details for {}", arguments["tag"]),
        "requestedSchema": { "type": "object", "properties": fields },
    })
}

/// `None` for all but a call and an answer.
pub(super) fn respond(server: Server, body: &[u8]) -> Option<Reply> {
    let mut message: Value = serde_json::from_slice(body).ok()?;
    if message.get("method").is_none() {
        let waiting = WAITING.lock().remove(message["id"].as_str()?)?;
        waiting.send(message["result"].take()).ok()?;
        return Some(plain(StatusCode::ACCEPTED, String::new()));
    } else if message["method"] != "tools/call" {
        return None;
    }
    let (id, params) = (message["id"].take(), message["params"].take());
    let question = json!({ "method": "elicitation/create", "params": form(&params["arguments"]) });
    let reply = move |result| json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string();
    let repeating = |answer: &Value| json!({ "content": [], "structuredContent": answer });
    if server.era == Era::Modern {
        let (mut result, kind) = match params["inputResponses"].get(KEY) {
            Some(answer) if params["requestState"] == params["arguments"]["tag"] => {
                (repeating(answer), "complete")
            }
            _ => {
                let state = &params["arguments"]["tag"];
                let asking = json!({ "inputRequests": { KEY: question }, "requestState": state });
                (asking, "input_required")
            }
        };
        result["resultType"] = kind.into();
        return Some(plain(StatusCode::OK, reply(result)));
    }
    let (mut request, tag) = (question, params["arguments"]["tag"].as_str()?);
    (request["jsonrpc"], request["id"]) = ("2.0".into(), tag.into());
    let (answered, answer) = oneshot::channel();
    WAITING.lock().insert(tag.to_owned(), answered);
    let result = async move { reply(repeating(&answer.await.unwrap_or_default())) };
    let messages = stream::iter([request.to_string()]).chain(stream::once(result));
    let frames = messages.map(|json| Ok(Frame::data(Bytes::from(event(&json)))));
    let response = Response::builder().header(CONTENT_TYPE, EVENT_STREAM);
    Some(response.body(BodyExt::boxed(StreamBody::new(frames))))
}
