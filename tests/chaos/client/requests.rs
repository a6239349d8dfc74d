//! The way into the gateway: the users' sessions, and the bytes of their requests.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cast::{Era, key_of};
use crate::report::Findings;
use crate::script::{Deed, Manner, Plan, Script};
use crate::wire::{Connection, Head};

pub struct Door<'a> {
    pub address: SocketAddr,
    pub patience: Duration,
    pub findings: &'a Findings,
    /// For each user, one that cannot be asked questions and one that can. All clients share them.
    sessions: Vec<[String; 2]>,
}

impl<'a> Door<'a> {
    pub fn new(address: SocketAddr, plan: &Plan, findings: &'a Findings) -> io::Result<Door<'a>> {
        let mut door = Door {
            address,
            patience: plan.patience,
            findings,
            sessions: Vec::new(),
        };
        for user in 0..plan.users() {
            let pair = [
                door.open_session(user, false)?,
                door.open_session(user, true)?,
            ];
            door.sessions.push(pair);
        }
        Ok(door)
    }

    pub fn session(&self, user: u32, can_answer: bool) -> &str {
        &self.sessions[user as usize][usize::from(can_answer)]
    }

    pub fn open_session(&self, user: u32, can_answer: bool) -> io::Result<String> {
        let params = format!(
            r#"{{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{{"name":"chaos","version":"1"}}}}"#,
            capabilities(can_answer)
        );
        let greeting =
            self.exchange(&self.http("POST", user, "", &request(0, "initialize", &params)))?;
        let session = greeting
            .session
            .ok_or_else(|| io::Error::other("no session was opened"))?;
        let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.tell(user, Some(&session), &ready)?;
        Ok(session)
    }

    pub fn end_session(&self, user: u32, session: Option<&str>) -> io::Result<()> {
        self.exchange(&self.legacy("DELETE", user, session, ""))
            .map(drop)
    }

    /// Posts a legacy notification or answer.
    pub fn tell(&self, user: u32, session: Option<&str>, message: &Value) -> io::Result<()> {
        self.exchange(&self.legacy("POST", user, session, &message.to_string()))
            .map(drop)
    }

    pub fn call(&self, script: &Script, session: Option<&str>, retry: &str) -> String {
        let Script {
            call,
            user,
            deed,
            dice,
            server,
            ..
        } = *script;
        let tool = if deed == Deed::Forbidden {
            "forbidden"
        } else {
            "act"
        };
        let (name, id, text) = (
            format!("{}__{tool}", server.name),
            id_of(script),
            Value::from(script.text()),
        );
        let mut meta = format!(r#""progressToken":{id}"#);
        if script.client == Era::Modern {
            meta = format!(
                r#"{meta},"io.modelcontextprotocol/logLevel":"info",{}"#,
                modern_meta(deed == Deed::Ask)
            );
        }
        let params = format!(
            r#"{{{retry}"name":"{name}","_meta":{{{meta}}},"arguments":{{"call":{call},"user":{user},"deed":"{deed:?}","dice":{dice},"text":{text}}}}}"#
        );
        let body = request(id, "tools/call", &params);
        match script.client {
            Era::Legacy => self.legacy("POST", user, session, &body),
            Era::Modern => self.modern(user, &format!("tools/call\r\nmcp-name: {name}"), &body),
        }
    }

    /// Opens a modern client's long stream.
    pub fn listen(&self, user: u32, resource: &str) -> String {
        let filter = json!({"toolsListChanged": true, "resourceSubscriptions": [resource]});
        let params = format!(
            r#"{{"_meta":{{{}}},"notifications":{filter}}}"#,
            modern_meta(false)
        );
        self.modern(
            user,
            "subscriptions/listen",
            &request(1, "subscriptions/listen", &params),
        )
    }

    pub fn legacy(&self, verb: &str, user: u32, session: Option<&str>, body: &str) -> String {
        let session = session.unwrap_or_default();
        let headers = format!("mcp-protocol-version: 2025-11-25\r\nmcp-session-id: {session}\r\n");
        self.http(verb, user, &headers, body)
    }

    fn modern(&self, user: u32, method: &str, body: &str) -> String {
        let headers = format!("mcp-protocol-version: 2026-07-28\r\nmcp-method: {method}\r\n");
        self.http("POST", user, &headers, body)
    }

    fn http(&self, verb: &str, user: u32, headers: &str, body: &str) -> String {
        let (key, length) = (key_of(user), body.len());
        format!(
            "{verb} /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n\
             accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n\
             content-length: {length}\r\n{headers}\r\n{body}"
        )
    }

    /// On a connection of its own, since the client's may be in mid-call.
    fn exchange(&self, request: &str) -> io::Result<Head> {
        let mut connection = Connection::open(self.address, self.patience)?;
        connection.send(request.as_bytes(), self.patience)?;
        let head = connection.head()?;
        connection.messages(&head, |_| io::Result::Ok(()))?;
        match head.status().starts_with('2') {
            true => Ok(head),
            false => Err(io::Error::other(head.first_line)),
        }
    }
}

/// It is the progress token too. Nearly all calls share a few, in a session as between users, so
/// nothing finds its way by them. Only a call that is to be cancelled has its own.
pub fn id_of(script: &Script) -> u32 {
    match script.manner {
        Manner::Cancel => script.call + 4,
        _ => script.call % 4,
    }
}

fn request(id: u32, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

/// On stdio a question rides on any of its user's calls that can answer. Only those that expect
/// one can, so that no client vanishes with another's.
fn capabilities(can_answer: bool) -> &'static str {
    if can_answer {
        r#"{"elicitation":{"form":{}}}"#
    } else {
        "{}"
    }
}

fn modern_meta(can_answer: bool) -> String {
    format!(
        r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}"#,
        capabilities(can_answer)
    )
}
