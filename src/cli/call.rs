//! `trunkline call`: calls a tool through the running gateway.

use std::io::{read_to_string, stdin};

use super::admin_api::{AUTH_HELP, AdminArgs};
use super::terminal::{block, print_line, safe};
use super::{CliError, failure, usage_error};
use crate::admin::{AdminRequest, WhyArguments};
use crate::protocol::{Object, Raw, RpcError, canonical, strict, write};

/// Call a tool through the running gateway, under its policy and audit
#[derive(clap::Args)]
#[command(after_help = format!("{AUTH_HELP}

Examples:
  trunkline call files__list_directory '{{\"path\": \"/srv/docs\"}}'
  trunkline call github__create_issue - < issue.json
  trunkline call memory__read_graph --json | jq .structuredContent"))]
pub struct CallCommand {
    /// The tool, as clients see it
    tool: String,
    /// The arguments as a JSON object, or - to read them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Use this profile, as served at /mcp/NAME
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    gateway: AdminArgs,
}

impl CallCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let text = match &*self.arguments {
            "-" => read_to_string(stdin())?,
            text => text.to_owned(),
        };
        let WhyArguments(arguments) = WhyArguments::try_from(text).or_else(usage_error)?;
        let body = Object::new()
            .with("name", Raw::of(&self.tool))
            .with("arguments", arguments)
            .with("profile", Raw::of(&self.profile));
        let body = body.to_raw().bytes().cloned().unwrap_or_default();
        let request = AdminRequest::post(&["call"], body).without_timeout();
        let response = self.gateway.send(request)??;
        let response = Object::parse(&response).unwrap_or_default();
        let Some(result) = response.object("result") else {
            let error = RpcError::read(response.get("error").unwrap_or(&Raw::NULL));
            let hint = format!("`trunkline why {}` may show the reason", self.tool);
            return failure(format!("{}; {hint}", error.message()));
        };
        if self.gateway.json {
            print_line(on_one_line(&result.to_raw()))?
        } else {
            describe(&result).into_iter().try_for_each(print_line)?;
        }
        if result.is_true("isError") {
            return failure("the call failed");
        }
        Ok(())
    }
}

/// The JSON on one line, and otherwise as the server wrote it, so that numbers keep their digits.
fn on_one_line(value: &Raw) -> String {
    let flat = write::on_one_line(value.bytes().cloned().unwrap_or_default());
    safe(&String::from_utf8_lossy(&flat).replace('\t', " "))
}

/// The result's content blocks as text, or its structured content if it has none.
fn describe(result: &Object) -> Vec<String> {
    let pretty = |value: &Raw| match value.bytes() {
        Some(json) if !strict::nests_too_deep(json) => block("", &canonical::text(value)),
        _ => on_one_line(value),
    };
    let part = |raw: &Raw| {
        let one = raw.object().unwrap_or_default();
        match (one.string("text"), one.string("mimeType"), one.get("data")) {
            (Some(text), ..) => block("", &text),
            (_, Some(kind), Some(_)) => safe(&format!("[{kind}; use --json to get the data]")),
            _ => pretty(raw),
        }
    };
    let blocks = result.get("content").and_then(Raw::items);
    match blocks.filter(|blocks| !blocks.is_empty()) {
        Some(blocks) => blocks.iter().map(part).collect(),
        None => Vec::from_iter(result.get_non_null("structuredContent").map(pretty)),
    }
}
