//! `trunkline connect`: prints what adds this gateway to a client.

use std::io::{Write, stderr};
use std::path::Path;

use itertools::Itertools;
use serde_json::{Value as Json, json};
use url::Url;

use super::terminal::{print_line, safe};
use super::{CliError, ConfigArgs, DEFAULT_FILE, usage_error};
use crate::config::{ClientApp, ClientEndpoint, Sources};

/// The gateway's name in the client. It is short because clients prefix each tool's name with it,
/// and many allow only 64 characters in all.
const NAME: &str = "gw";
const KEY: &str = "TRUNKLINE_KEY";

/// Print the command or entry that adds this gateway to a client
#[derive(clap::Args)]
#[command(after_help = "Examples:
  trunkline connect claude-code | sh        add the gateway to Claude Code
  trunkline connect cursor                  print the entry for Cursor's file
  trunkline connect codex --endpoint review
  trunkline connect vscode --url https://mcp.example.com/mcp --key
  trunkline connect claude-desktop --stdio  let the client start the gateway

The command or entry goes to standard output, and what to do with it to standard error.")]
pub struct ConnectCommand {
    client: ClientApp,
    #[command(flatten)]
    files: ConfigArgs,
    /// The gateway's MCP endpoint, overriding the configuration's
    #[arg(long, conflicts_with = "files")]
    url: Option<Url>,
    /// Connect to only this profile or server, at /mcp/NAME
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// Send the API key in TRUNKLINE_KEY; the default where there is no other way to sign in
    #[arg(long)]
    key: bool,
    /// Have the client start its own gateway from the configuration
    #[arg(long, conflicts_with_all = ["url", "endpoint", "key"])]
    stdio: bool,
}

/// How the client is to reach the gateway.
enum ClientTransport {
    Http(String),
    /// The program and its arguments.
    Process(Vec<String>),
}

impl ConnectCommand {
    pub(super) fn run(self) -> Result<(), CliError> {
        let sources = match self.url {
            Some(_) => Sources::default(),
            None => self.files.clone().or_default(),
        };
        let (client, endpoint) = (self.client, ClientEndpoint::of(&sources)?);
        let has_key = !self.stdio && (self.key || endpoint.needs_key);
        let transport = if self.stdio {
            stdio_gateway(&sources)?
        } else {
            self.transport(endpoint.url)?
        };
        writeln!(stderr(), "{}", instructions(client, has_key))?;
        print_line(match client {
            ClientApp::ClaudeCode | ClientApp::Codex => add_command(client, &transport, has_key),
            _ => format!("{:#}", file(client, &transport, has_key)),
        })
    }

    fn transport(self, configured: Url) -> Result<ClientTransport, CliError> {
        let mut url = self.url.unwrap_or(configured);
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        if !["http", "https"].contains(&url.scheme()) || has_credentials {
            return usage_error(
                "--url must start with http:// or https://, and have no credentials",
            );
        }
        if url.port() == Some(0) {
            return usage_error(
                "the gateway listens on a different port at each start; name its address with --url",
            );
        }
        let is_bare = url.path() == "/";
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty()
                .extend(is_bare.then_some("mcp"))
                .extend(&self.endpoint);
        }
        // Claude Desktop's file only supports stdio servers.
        if self.client == ClientApp::ClaudeDesktop {
            let words = vec![program()?, "stdio".into(), "--url".into(), url.into()];
            return Ok(ClientTransport::Process(words));
        }
        Ok(ClientTransport::Http(url.into()))
    }
}

fn stdio_gateway(sources: &Sources) -> Result<ClientTransport, CliError> {
    if sources.files.is_empty() {
        return usage_error(format!(
            "--stdio needs a configuration: name one with -c, or have a {DEFAULT_FILE} here"
        ));
    }
    let mut words = vec![program()?, "stdio".into()];
    for file in &sources.files {
        words.extend(["-c".into(), path_text(&std::path::absolute(file)?)?]);
    }
    Ok(ClientTransport::Process(words))
}

/// The absolute path of this program, since a client started from the desktop has a short `PATH`.
fn program() -> Result<String, CliError> {
    path_text(&std::env::current_exe()?)
}

fn path_text(path: &Path) -> Result<String, CliError> {
    let (text, shown) = (path.to_str().map(str::to_owned), path.display());
    text.ok_or_else(|| {
        CliError::Failed(format!("{shown} is not UTF-8, which a client's file needs"))
    })
}

/// The shell command that adds the gateway to Claude Code or Codex.
fn add_command(client: ClientApp, transport: &ClientTransport, has_key: bool) -> String {
    let is_codex = client == ClientApp::Codex;
    let arguments = match transport {
        ClientTransport::Process(words) => {
            let words = words.iter().map(|word| shell_word(word)).join(" ");
            format!("{NAME} -- {words}")
        }
        ClientTransport::Http(url) if is_codex => format!("{NAME} --url {}", shell_word(url)),
        ClientTransport::Http(url) => format!("--transport http {NAME} {}", shell_word(url)),
    };
    let (command, key) = if is_codex {
        ("codex mcp add", format!(" --bearer-token-env-var {KEY}"))
    } else {
        let header = format!(" --header 'Authorization: Bearer ${{{KEY}}}'");
        ("claude mcp add --scope user", header)
    };
    format!("{command} {arguments}{}", if has_key { &key } else { "" })
}

fn file(client: ClientApp, transport: &ClientTransport, has_key: bool) -> Json {
    let mut entry = match (transport, client) {
        (ClientTransport::Process(words), _) => json!({ "command": words[0], "args": words[1..] }),
        (ClientTransport::Http(url), ClientApp::VsCode) => json!({ "type": "http", "url": url }),
        (ClientTransport::Http(url), ClientApp::Gemini) => json!({ "httpUrl": url }),
        (ClientTransport::Http(url), ClientApp::Windsurf) => json!({ "serverUrl": url }),
        (ClientTransport::Http(url), _) => json!({ "url": url }),
    };
    let bearer = |variable: &str| json!({ "Authorization": format!("Bearer ${{{variable}}}") });
    match client {
        _ if !has_key => {}
        ClientApp::ClaudeDesktop => entry["env"] = json!({ KEY: "tl_..." }),
        ClientApp::VsCode => entry["headers"] = bearer("input:trunkline-key"),
        ClientApp::Gemini => entry["headers"] = bearer(KEY),
        _ => entry["headers"] = bearer(&format!("env:{KEY}")),
    }
    if client != ClientApp::VsCode {
        return json!({ "mcpServers": { NAME: entry } });
    }
    if entry.get("command").is_some() {
        entry["type"] = json!("stdio");
    }
    let mut file = json!({ "servers": { NAME: entry } });
    if has_key {
        file["inputs"] = json!([{ "id": "trunkline-key", "type": "promptString", "description": "Trunkline API key", "password": true }]);
    }
    file
}

fn instructions(client: ClientApp, has_key: bool) -> String {
    let title = client.title();
    let first = match (client, client.user_file()) {
        (ClientApp::ClaudeCode | ClientApp::Codex, _) => {
            format!("Run this to add the gateway to {title}.")
        }
        (_, Some(file)) => format!(
            "Add this to {}, and restart {title}.",
            safe(&file.to_string_lossy())
        ),
        (_, None) => format!("Add this to the MCP servers of {title}."),
    };
    let key = match client {
        _ if !has_key => return first,
        ClientApp::ClaudeDesktop => "Put your API key in place of `tl_...`".to_owned(),
        ClientApp::VsCode => "It will ask for your API key".to_owned(),
        _ => format!("Set {KEY} to your API key in the client's environment"),
    };
    format!("{first}\n{key}; `trunkline key new USER` makes one.")
}

/// Quotes a word for a POSIX shell, if necessary.
pub(super) fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
