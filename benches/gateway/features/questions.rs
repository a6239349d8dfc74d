//! Calls in which the server asks a question, between a client and a server of different eras.

use futures_util::future::try_join_all;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use super::calls::CLIENTS;
use super::scene::{Job, Scene, job, repeat};
use crate::Result;
use crate::backend::http::questions::{SERVER, form};
use crate::check::require;
use crate::era::Era;
use crate::load::{self, Connection};

const USUAL_FIELDS: usize = 3;

pub async fn across(scene: &mut Scene, client: Era, server: Era) -> Result<Job> {
    let mut settings = json!({});
    scene.add_servers(&mut settings, server, &[SERVER.into()]);
    let address = scene.serve(settings).await?;
    let mut askers = Vec::new();
    for index in 0..CLIENTS {
        let mut calls = Connection::open(address, "/mcp").await?;
        match client {
            Era::Legacy => calls.initialize_with(capabilities()).await?,
            Era::Modern => calls.announce("tools/call", Some(&tool()))?,
        }
        let mut answers = Connection::open(address, "/mcp").await?;
        answers.headers = calls.headers.clone();
        let (id, fields) = (load::first_id(index)?, USUAL_FIELDS * scene.times);
        askers.push(Asker {
            calls,
            answers,
            era: client,
            id,
            fields,
        });
    }
    job(async move |_, end| {
        let runs = askers
            .iter_mut()
            .map(|asker| repeat(end, async || asker.call().await));
        Ok(try_join_all(runs).await?.into_iter().sum())
    })
}

fn tool() -> String {
    format!("{SERVER}__small")
}

fn capabilities() -> Value {
    json!({ "elicitation": { "form": {} } })
}

struct Asker {
    calls: Connection,
    /// A legacy client answers while its call's response is still open.
    answers: Connection,
    era: Era,
    id: u64,
    fields: usize,
}

impl Asker {
    async fn call(&mut self) -> Result<()> {
        self.id += 2;
        let arguments = json!({ "tag": self.id.to_string(), "fields": self.fields });
        let schema = form(&arguments)["requestedSchema"].take();
        let names = schema["properties"].as_object().into_iter().flatten();
        let content: Map<_, _> = names
            .map(|(name, _)| (name.clone(), arguments["tag"].clone()))
            .collect();
        let answer = json!({ "action": "accept", "content": content });
        let params = json!({ "name": tool(), "arguments": arguments });
        let (question, result) = match self.era {
            Era::Legacy => self.on_the_stream(params, &answer).await?,
            Era::Modern => self.by_retry(params, &answer).await?,
        };
        let words = question["params"]["message"].as_str().unwrap_or_default();
        let is_its =
            words.contains(&self.id.to_string()) && question["params"]["requestedSchema"] == schema;
        require(
            is_its && result["structuredContent"] == answer,
            &format!("wrong answer: {question}, {result}"),
        )
    }

    /// The question and the result.
    async fn on_the_stream(&mut self, params: Value, answer: &Value) -> Result<(Value, Value)> {
        let request =
            json!({ "jsonrpc": "2.0", "id": self.id, "method": "tools/call", "params": params });
        let mut events = self
            .calls
            .send(Method::POST, request.to_string().into())
            .await?
            .into_body();
        let question = next_event(&mut events).await?;
        let answer = json!({ "jsonrpc": "2.0", "id": question["id"], "result": answer });
        self.answers
            .post(answer.to_string().into(), StatusCode::ACCEPTED)
            .await?;
        let mut reply = next_event(&mut events).await?;
        events.collect().await?;
        require(reply["id"] == self.id, "not its id")?;
        Ok((question, reply["result"].take()))
    }

    async fn by_retry(&mut self, mut params: Value, answer: &Value) -> Result<(Value, Value)> {
        params["_meta"] = load::meta(capabilities());
        let mut asking = self.round(self.id, &params).await?;
        let questions = asking["inputRequests"].as_object().into_iter().flatten();
        let Some((key, question)) = questions
            .map(|(key, one)| (key.clone(), one.clone()))
            .next()
        else {
            return Err(format!("no question: {asking}").into());
        };
        params["inputResponses"][key] = answer.clone();
        params["requestState"] = asking["requestState"].take();
        Ok((question, self.round(self.id + 1, &params).await?))
    }

    async fn round(&mut self, id: u64, params: &Value) -> Result<Value> {
        let request =
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
        let (_, body) = self
            .calls
            .post(request.to_string().into(), StatusCode::OK)
            .await?;
        let body = str::from_utf8(&body)?;
        let mut reply: Value = serde_json::from_str(crate::check::last_data(body).unwrap_or(body))?;
        require(reply["id"] == id, "not its id")?;
        Ok(reply["result"].take())
    }
}

/// For a stream on which the next message comes only after this one is answered.
async fn next_event(events: &mut Incoming) -> Result<Value> {
    let mut text = Vec::new();
    loop {
        let frame = events.frame().await.ok_or("the stream ended early")??;
        text.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if text.ends_with(b"\n\n")
            && let Some(data) = crate::check::last_data(str::from_utf8(&text)?)
            && !data.trim().is_empty()
        {
            return Ok(serde_json::from_str(data)?);
        }
    }
}
