//! A call's line in the audit, and among the dashboard's live calls.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::catalog::Layout;
use crate::config::{mask_credentials, sounds_secret};
use crate::gateway::call::Call;
use crate::protocol::{Method, Object, Raw, canonical, write};
use crate::telemetry::{Audit, CallOutcome, Mask, Metrics};

const MAX_ARGUMENTS: u64 = 64 << 10;
const MAX_NAME: usize = 2048;

/// One call's line in the audit. Its field names are the audit's members.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditRecord {
    user: String,
    client: Option<Arc<str>>,
    endpoint: String,
    method: &'static str,
    pub server: Option<String>,
    /// The server's own name for a tool, or as it was asked for if no server has it.
    tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
    pub decision: Option<&'static str>,
    pub rule: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmation: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rewritten_by: Vec<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'static str>,
    request_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<f64>,
    /// Ties a `sent` event to its call's line. Many calls can share a trace id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    trace_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Box<RawValue>>,
}

impl AuditRecord {
    pub fn begin(call: &Call, layout: &Layout, mask: &Mask, trace_id: [u8; 16]) -> AuditRecord {
        let reference = call.params.object("ref");
        let named = reference.as_ref().unwrap_or(&call.params);
        let shown = |text: &str| {
            let mut masked = mask.apply(text);
            if let Some((end, _)) = masked.char_indices().nth(MAX_NAME) {
                masked.truncate(end);
            }
            masked
        };
        let (mut name, uri) = (named.string("name"), named.string("uri"));
        let tool = name.take_if(|_| call.method == Method::CallTool);
        AuditRecord {
            user: call.caller.identity.name.clone(),
            client: call.caller.client.clone(),
            endpoint: match &*layout.endpoint(call.caller.endpoint).name {
                "" => "/mcp".into(),
                name => ["/mcp/", name].concat(),
            },
            method: call.method.as_str(),
            tool: tool.as_deref().map(shown),
            prompt: name.as_deref().map(shown),
            uri: uri.map(|uri| shown(&without_credentials(&uri))),
            request_bytes: call.params.size(),
            trace_id: hex::encode(trace_id),
            ..AuditRecord::default()
        }
    }

    /// Replaces the name that the client used with the server's own.
    pub fn set_original(&mut self, name: &str) {
        if let Some(requested_name) = self.tool.as_mut().or(self.prompt.as_mut())
            && name.len() <= MAX_NAME
        {
            name.clone_into(requested_name);
        }
    }

    pub fn set_arguments(&mut self, arguments: &Raw, mask: &Mask) {
        let text = match arguments.size() {
            size @ MAX_ARGUMENTS.. => format!("\"{size} bytes, too large to record\""),
            _ => {
                let masked = without_secrets(arguments, mask);
                let flat = write::on_one_line(masked.bytes().cloned().unwrap_or_default());
                let flat = String::from_utf8_lossy(&flat).replace('\t', " ");
                canonical::visible(&mask.apply_configured(&flat))
            }
        };
        // Masking a secret that was sent as a number leaves text that is no JSON.
        self.arguments = serde_json::from_str(&text)
            .or_else(|_| serde_json::value::to_raw_value(&text))
            .ok();
    }

    pub fn end(
        mut self,
        audit: Option<&Audit>,
        metrics: &Metrics,
        outcome: CallOutcome,
        duration: Duration,
    ) {
        self.outcome = Some(outcome.label());
        self.duration_ms = Some(duration.as_micros() as f64 / 1000.0);
        self.result_bytes.get_or_insert(0);
        if let Some(audit) = audit {
            audit.write("call", &self);
        }
        if metrics.feed.is_watched() {
            // A URI is all the argument that a read has.
            (self.arguments, self.uri) = (None, None);
            metrics.feed.push(&self);
        }
    }
}

fn without_secrets(value: &Raw, mask: &Mask) -> Raw {
    if let Some(object) = value.is_object().then(|| value.object()).flatten() {
        let names_secret = |member| {
            object
                .string(member)
                .is_some_and(|name| sounds_secret(&name))
        };
        let is_secret_pair = names_secret("name") || names_secret("key");
        let mut kept = Object::new();
        for (key, member) in object.iter() {
            let name = key.name();
            // `max_tokens` is a count.
            let is_count = member.is_number() && name.to_ascii_lowercase().contains("token");
            let is_secret = match &*name {
                "value" => is_secret_pair,
                // In a pair, this only names the value.
                "key" if object.get("value").is_some() => false,
                name => sounds_secret(name) && !is_count,
            };
            let shown = if is_secret {
                Raw::literal("\"***\"")
            } else {
                without_secrets(member, mask)
            };
            kept.push(key.clone(), shown);
        }
        return kept.to_raw();
    }
    match value.is_array().then(|| value.items()).flatten() {
        Some(items) => Raw::array(items.iter().map(|item| without_secrets(item, mask))),
        None => value.string().map_or(value.clone(), |text| {
            Raw::of(&mask_credentials(&mask.apply_configured(&text)))
        }),
    }
}

/// Masks a URI's password and query, which are often credentials and are arguments in any case.
fn without_credentials(uri: &str) -> String {
    let (uri, query) = uri
        .split_once('?')
        .map_or((uri, ""), |(uri, _)| (uri, "?***"));
    let userinfo = |(at, _): (usize, &str)| {
        let authority = uri[at + 3..].split('/').next()?;
        Some(at + 3..at + 3 + authority.rfind('@')?)
    };
    let mut shown = uri.to_owned();
    if let Some(span) = uri.match_indices("://").filter_map(userinfo).last() {
        shown.replace_range(span, "***");
    }
    shown + query
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_left_out() {
        let arguments =
            Raw::literal(r#"{"db":[{"API_Key":"k","n":1.10}],"max_tokens":5,"path":"/a"}"#);
        assert!(
            without_secrets(&arguments, &Mask::default())
                .is(r#"{"db":[{"API_Key":"***","n":1.10}],"max_tokens":5,"path":"/a"}"#)
        );
        let inline = Raw::literal(
            r#"["pg://me:pw@db","-H 'Bearer abcdefgh.1'",{"name":"TOKEN","value":"v"},"a\u0022cdef"]"#,
        );
        let masked = without_secrets(&inline, &Mask::new(&["a\"cdef".into()]));
        assert!(
            masked
                .is(r#"["pg://me:***@db","-H 'Bearer ***'",{"name":"TOKEN","value":"***"},"***"]"#)
        );
        assert_eq!(
            without_credentials("pg://me:pw@db/a@b?sig=1"),
            "pg://***@db/a@b?***"
        );
        assert_eq!(
            without_credentials("trunkline://server/s/pg://me:pw@db"),
            "trunkline://server/s/pg://***@db"
        );
    }
}
