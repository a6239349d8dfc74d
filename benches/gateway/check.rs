//! Decides whether an answer is right.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::Result;
use crate::era::Era;
use crate::work::{self, Work};

#[derive(Clone, Copy)]
pub enum Expected {
    /// Every member of the server's result; a proxy may add others.
    Result(Work),
    /// The tools of this many servers, under the gateway's names.
    MergedTools(usize),
}

/// A message's bytes, with the places where its id stands. Ids are all of one length.
pub struct Template {
    bytes: Vec<u8>,
    places: Vec<usize>,
}

impl Template {
    pub fn new(bytes: Vec<u8>, id: u64) -> Self {
        let places = memchr::memmem::find_iter(&bytes, &id.to_string()).collect();
        Self { bytes, places }
    }

    pub fn with_id(&mut self, id: u64) -> &[u8] {
        let id = id.to_string();
        for &place in &self.places {
            self.bytes[place..place + id.len()].copy_from_slice(id.as_bytes());
        }
        &self.bytes
    }
}

/// Checks the answers that one server gives one client.
pub struct Checker {
    expected: Expected,
    client: Era,
    server: String,
    last_right: Option<Template>,
}

impl Checker {
    pub fn new(expected: Expected, client: Era, server: String) -> Self {
        Self {
            expected,
            client,
            server,
            last_right: None,
        }
    }

    /// Parsing every answer would cost more than the proxy does, and leave it idle. So one
    /// that is a right answer's bytes, with the new id and tag, is not parsed again.
    pub fn check(&mut self, id: u64, is_stream: bool, body: &[u8]) -> Result<()> {
        if self
            .last_right
            .as_mut()
            .is_some_and(|right| right.with_id(id) == body)
        {
            return Ok(());
        }
        self.check_parsed(id, is_stream, body)
            .map_err(|fault| format!("wrong answer to request {id}: {fault}\n{}", excerpt(body)))?;
        self.last_right = Some(Template::new(body.to_vec(), id));
        Ok(())
    }

    fn check_parsed(&self, id: u64, is_stream: bool, body: &[u8]) -> Result<()> {
        let body = str::from_utf8(body)?;
        let json = if is_stream {
            last_data(body).ok_or("no event")?
        } else {
            body
        };
        let message: Value = serde_json::from_str(json)?;
        require(
            message["jsonrpc"] == "2.0" && message["id"] == id,
            "not its id",
        )?;
        let result = &message["result"];
        require(result.is_object() && result["isError"] != true, "an error")?;
        if self.client == Era::Modern {
            require(result["resultType"] == "complete", "not marked complete")?;
        }
        match self.expected {
            Expected::Result(work) => {
                let members = work.result(&self.server, &id.to_string());
                let members: Map<_, _> = serde_json::from_str(&format!("{{{members}}}"))?;
                require(has_members(result, &members), "not what the server sent")
            }
            Expected::MergedTools(servers) => check_tools(result, servers),
        }
    }
}

/// The start of a body, for an error message.
pub fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(600)]).into_owned()
}

pub fn last_data(stream: &str) -> Option<&str> {
    stream
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("data:"))
}

pub fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(fault.into()) }
}

fn has_members(object: &Value, members: &Map<String, Value>) -> bool {
    members.iter().all(|(key, value)| object[key] == *value)
}

fn check_tools(result: &Value, servers: usize) -> Result<()> {
    let listed = result["tools"].as_array().ok_or("no tools")?;
    let named = listed
        .iter()
        .map(|tool| (tool["name"].as_str().unwrap_or_default(), tool));
    let named: Vec<_> = named
        .filter(|(name, _)| !name.starts_with("trunkline__") && !name.starts_with("proxy__"))
        .collect();
    let tools = work::tools();
    require(
        named.len() == servers * tools.len(),
        "too few or too many tools",
    )?;
    let by_name: HashMap<_, _> = named.into_iter().collect();
    for server in (0..servers).map(work::server_name) {
        for tool in &tools {
            let name = format!("{server}__{}", tool["name"].as_str().unwrap_or_default());
            let same = |listed: &&Value| {
                ["description", "inputSchema"]
                    .iter()
                    .all(|key| listed[key] == tool[key])
            };
            let found = by_name.get(name.as_str()).is_some_and(same);
            require(found, &format!("{name} is missing or changed"))?;
        }
    }
    Ok(())
}
