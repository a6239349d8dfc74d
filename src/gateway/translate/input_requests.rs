//! Input requests that a server puts in a result or an error, carried to a client of the other era.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::exchange::UpstreamExchange;
use super::profile::ClientProfile;
use crate::gateway::failure::{CallResult, Failure};
use crate::protocol::{
    ClientCapabilities, Key, Method, Object, Outcome, Raw, ResultType, RpcError,
};

const MAX_INPUT_REQUESTS: usize = 64;
/// The keys of the input requests that stand for a legacy server's -32042 begin with this.
const URL_KEY: &str = "trunkline-url-";
/// The delay after a round with no input requests, by which a server asks for time. It grows with
/// each round.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(50);

/// One entry of `inputRequests`.
pub struct EmbeddedRequest {
    pub key: Key,
    method: Method,
    params: Object,
    /// The capability that a client needs to answer it.
    pub needed: ClientCapabilities,
}

impl EmbeddedRequest {
    /// Returns `None` if the entry is no input request.
    pub fn read((key, request): &(Key, Raw)) -> Option<EmbeddedRequest> {
        let request = request.object()?;
        let method = Method::parse(&request.string("method").unwrap_or_default());
        let params = request.object("params").unwrap_or_default();
        Some(EmbeddedRequest {
            key: key.clone(),
            needed: ClientCapabilities::needed_for(method, &params)?,
            method,
            params,
        })
    }
}

/// The `inputRequests` of a result or a task, or `None` if that is no object.
pub fn input_requests_of(result: &Object) -> Option<Object> {
    let requests = result.get_non_null("inputRequests");
    requests.map_or(Some(Object::new()), Raw::object)
}

/// The input requests in `inputRequests`, if the server may ask them all and the client can answer.
pub fn read(exchange: &UpstreamExchange, result: &Object) -> Result<Vec<EmbeddedRequest>, Failure> {
    let malformed = || exchange.unusable_response("malformed or too many questions");
    let requests = input_requests_of(result)
        .filter(|requests| requests.len() <= MAX_INPUT_REQUESTS)
        .ok_or_else(malformed)?;
    let read_one = |entry| {
        let request = EmbeddedRequest::read(entry).ok_or_else(malformed)?;
        check(exchange, request.needed).map(|()| request)
    };
    requests.iter().map(read_one).collect()
}

fn check(exchange: &UpstreamExchange, needed: ClientCapabilities) -> Result<(), Failure> {
    let feature = needed.name();
    if exchange.capabilities.has(needed) {
        Ok(())
    } else if !exchange.server.features().has(needed) {
        Err(exchange.incomplete(format!(
            "its `clientFeatures` in the gateway do not include {feature}"
        )))
    } else if ClientProfile::of(&exchange.call.caller).relays_rounds_and_tasks {
        Err(Failure::missing_capability(needed).into())
    } else {
        Err(exchange.incomplete(format!("this client does not support {feature}")))
    }
}

/// Puts input requests on the call's channel, and gives the answers as `inputResponses`.
pub async fn ask(exchange: &UpstreamExchange<'_>, requests: Vec<EmbeddedRequest>) -> CallResult {
    let (channel, server) = (&exchange.call.channel, exchange.server.name());
    let answers = requests.into_iter().map(|request| {
        let answered = channel.request_input(server.clone(), request.method, request.params, false);
        async {
            let outcome = answered.await.or(Err("the client gave none"))?;
            let refused =
                |error: RpcError| format!("the client answered with {:.300}", error.to_string());
            outcome.map(|answer| (request.key, answer)).map_err(refused)
        }
    });
    let _input_wait = channel.activity.begin_input_wait();
    let answers = try_join_all(answers).await;
    let mut responses = Object::new();
    for (key, answer) in answers.map_err(|why| exchange.incomplete(why))? {
        responses.set(key, answer.to_raw());
    }
    Ok(responses)
}

/// Takes a client through one round of a modern server's.
pub async fn answer_and_repeat(
    exchange: &mut UpstreamExchange<'_>,
    result: &Object,
    round: u32,
) -> Result<Outcome, Failure> {
    let answers = ask(exchange, read(exchange, result)?).await?;
    let params = &mut exchange.call.params;
    params.remove("inputResponses");
    params.remove("requestState");
    if let Some(state) = result.get_non_null("requestState") {
        params.set("requestState", state.clone());
    }
    if answers.is_empty() {
        tokio::time::sleep(EMPTY_ROUND_DELAY * round).await;
    } else {
        params.set("inputResponses", answers.to_raw());
    }
    take_url_answers(exchange)?;
    exchange.send_call().await
}

/// Turns a legacy server's "visit this URL, then call again" into an `input_required` result.
pub fn from_url_error(exchange: &UpstreamExchange, error: RpcError) -> CallResult {
    let data = error.data().filter(|raw| raw.check_member_count().is_ok());
    let elicitations = data.and_then(|data| data.object()?.get("elicitations")?.items());
    let elicitations = elicitations.unwrap_or_default();
    if elicitations.is_empty()
        || !exchange.call.method.allows_input_required()
        || !exchange.capabilities.has(ClientCapabilities::URL)
    {
        return Err(Failure::Server(error));
    }
    let mut requests = Object::new();
    for (number, params) in (1..=MAX_INPUT_REQUESTS).zip(elicitations) {
        let key = Key::new(&format!("{URL_KEY}{number}"));
        requests.set(key, as_request(Method::Elicit, params));
    }
    Ok(Object::new()
        .with(ResultType::MEMBER, ResultType::INPUT_REQUIRED)
        .with("inputRequests", requests.to_raw()))
}

/// Takes out the answers to `from_url_error`'s input requests, which are not for the server.
pub fn take_url_answers(exchange: &mut UpstreamExchange) -> Result<(), Failure> {
    let params = &mut exchange.call.params;
    let answers = params.object("inputResponses").unwrap_or_default();
    let is_ours = |key: &Key| key.as_bytes().starts_with(URL_KEY.as_bytes());
    for (_, answer) in answers.iter().filter(|(key, _)| is_ours(key)) {
        params.remove("inputResponses");
        let answer = answer.object().unwrap_or_default();
        if answer.string("action").as_deref() != Some("accept") {
            return Err(exchange.incomplete("the user declined to open its link".into()));
        }
    }
    Ok(())
}

/// Builds an entry of `inputRequests`.
pub fn as_request(method: Method, params: Raw) -> Raw {
    Object::new()
        .with("method", Raw::of(method.as_str()))
        .with("params", params)
        .to_raw()
}
