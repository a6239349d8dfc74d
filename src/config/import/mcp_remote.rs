//! Replaces `npx mcp-remote URL ...`, by which stdio-only clients reach a remote server, with that
//! server.

use std::collections::HashSet;
use std::path::Path;

use itertools::{Itertools, chain};
use serde_json::Value as Json;

use super::rules::ToolFilter;
use crate::config::diagnostic::{Diagnostic, Location, quoted_redacted};
use crate::config::parse::{MapEntry, Node, Segment, Template};

/// What may come before the package's name.
const RUNNERS: &[&str] = &[
    "npx", "npx.cmd", "bunx", "pnpx", "pnpm", "yarn", "npm", "dlx", "exec", "cmd", "/c", "-y",
    "--yes", "-q", "--quiet", "--silent", "--",
];

/// The options that concern only the wrapper's own process, or that the gateway does not need.
const IGNORED_SWITCHES: &[&str] = &[
    "--allow-http",
    "--debug",
    "--disable-cookies",
    "--enable-proxy",
    "--ipv4",
    "--keep-alive",
    "--no-oauth",
    "--silent",
];
const IGNORED_OPTIONS: &[&str] = &[
    "--auth-success-url",
    "--auth-timeout",
    "--bind-host",
    "--body-timeout",
    "--callback-path",
    "--connect-timeout",
    "--headers-timeout",
    "--host",
    "--ping-interval",
    "--protocol",
];

/// The settings that are collected from the wrapper's arguments.
struct McpRemote<'a> {
    wrapper: &'a Node,
    /// The wrapper's variables that went into headers.
    used: HashSet<String>,
    url: Option<MapEntry>,
    settings: Vec<MapEntry>,
    headers: Node,
    oauth: Vec<MapEntry>,
    grant: &'static str,
    filters: Vec<ToolFilter>,
}

/// The remote server's entry. It is `None` for any other entry, and for a wrapper that does
/// something which the gateway cannot.
pub fn unwrap(
    entry: &Node,
    filters: &mut Vec<ToolFilter>,
    notes: &mut Vec<Diagnostic>,
) -> Option<Node> {
    let mut remote = McpRemote {
        wrapper: entry,
        used: HashSet::new(),
        url: None,
        settings: Vec::new(),
        headers: entry.with(Vec::<MapEntry>::new()),
        oauth: Vec::new(),
        grant: "oauth",
        filters: Vec::new(),
    };
    if let Err(mut reason) = remote.read(arguments(entry)?) {
        reason.cause = format!("it stays behind mcp-remote, since {}", reason.cause);
        notes.push(reason);
        return None;
    }
    filters.append(&mut remote.filters);
    Some(remote.into_entry(notes))
}

/// The wrapper's own arguments, if the entry runs `mcp-remote`.
fn arguments(entry: &Node) -> Option<&[Node]> {
    let program = Path::new(entry.text_of("command")?).file_name()?.to_str()?;
    let args = entry.get("args")?.items();
    let texts = args.iter().map(|arg| arg.text().unwrap_or_default());
    let (at, package) = chain([program], texts).find_position(|word| !RUNNERS.contains(word))?;
    (package.split('@').next() == Some("mcp-remote")).then(|| &args[at..])
}

impl McpRemote<'_> {
    fn read(&mut self, args: &[Node]) -> Result<(), Diagnostic> {
        let lacks =
            |what: &str, at: Location| at.error(format!("the gateway has nothing for {what}"));
        if let Some(file) = self.wrapper.get("envFile") {
            return Err(file.location.error("it may read its `envFile`"));
        }
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let (word, location) = (arg.text().unwrap_or_default(), arg.location);
            match word {
                _ if IGNORED_SWITCHES.contains(&word) => {}
                "--client-credentials" => self.grant = "clientCredentials",
                _ if word.starts_with('-') => {
                    let value = args.next();
                    let is_read =
                        value.and_then(|value| self.option(word, value.text()?, value.location));
                    let option = format!("its {}", quoted_redacted(word));
                    is_read.ok_or_else(|| lacks(&option, location))?;
                }
                _ if self.url.is_none() => self.url = Some(MapEntry::new("url", location, word)),
                // The port of its OAuth callback.
                _ if word.parse::<u16>().is_ok() => {}
                _ => return Err(lacks("one of its arguments", location)),
            }
        }
        let location = self.wrapper.location;
        if self.grant != "oauth" && !self.oauth.iter().any(|one| &*one.key == "clientSecret") {
            return Err(lacks("client credentials without a secret", location));
        }
        if self.url.is_none() {
            return Err(location.error("it names no URL"));
        }
        Ok(())
    }

    fn option(&mut self, option: &str, value: &str, location: Location) -> Option<()> {
        let setting = |key, text: &str| MapEntry::new(key, location, text);
        match (option, value) {
            _ if IGNORED_OPTIONS.contains(&option) => {}
            ("--transport", "http-first" | "sse-first") => {}
            ("--transport", "http-only") => self.settings.push(setting("type", "http")),
            ("--transport", "sse-only") => self.settings.push(setting("type", "sse")),
            ("--header", _) => {
                let (name, value) = value
                    .split_once(':')
                    .filter(|(name, _)| !name.contains('$'))?;
                let header = self.filled(name, value.trim_start(), location);
                self.headers.remove(name);
                self.headers.push(header);
            }
            ("--ignore-tool", _) => {
                let filter = ToolFilter::glob(Template::parse(value).plain()?, true);
                self.filters.push(filter);
            }
            ("--static-oauth-client-info" | "--static-oauth-client-metadata", _) => {
                let client: Json = serde_json::from_str(value).ok()?;
                for (theirs, ours) in [("client_id", "clientId"), ("client_secret", "clientSecret")]
                {
                    let text = client[theirs].as_str();
                    let filled = text.map(|text| self.filled(ours, text, location));
                    self.oauth.extend(filled);
                }
                if let Some(scopes) = client["scope"].as_str() {
                    self.oauth.push(setting("scopes", scopes));
                }
            }
            ("--authorization-server", _) => self.oauth.push(setting("issuer", value)),
            _ => return None,
        }
        Some(())
    }

    /// Builds a setting with `${NAME}` filled in as the wrapper does, from its `env` or else from
    /// what it inherits. The result has the location of the last value that went into it.
    fn filled(&mut self, key: &str, written: &str, mut location: Location) -> MapEntry {
        let segments = Template::parse(written).into_iter();
        let segments = segments.flat_map(|segment| match segment {
            Segment::Text(text) => Template::parse(&text),
            variable => Template::from_iter([variable]),
        });
        let mut filled = Template::default();
        for segment in segments {
            if let Segment::Variable(name, _) = &segment
                && let Some(value) = self.wrapper.get("env").and_then(|env| env.get(name))
            {
                self.used.insert(name.clone());
                location = value.location;
                filled.extend(Template::parse(value.text().unwrap_or_default()));
            } else {
                filled.extend([segment]);
            }
        }
        MapEntry::new(key, location, filled.to_string())
    }

    fn into_entry(self, notes: &mut Vec<Diagnostic>) -> Node {
        let mut settings = Vec::from_iter(chain(self.url, self.settings));
        settings.push(self.headers.under("headers", self.wrapper.location));
        if let Some(location) = self.oauth.first().map(|first| first.location) {
            let grant = MapEntry::new(self.grant, location, self.oauth);
            settings.push(MapEntry::new("auth", location, vec![grant]));
        }
        for variable in self.wrapper.get("env").map_or(&[][..], Node::members) {
            let location = variable.location;
            match &*variable.key {
                "NODE_EXTRA_CA_CERTS" => {
                    settings.push(variable.node.clone().under("caFile", location))
                }
                name if name == "PATH" || self.used.contains(name) => {}
                name => {
                    let name = quoted_redacted(name);
                    let cause = format!("{name} is left out, since mcp-remote no longer runs");
                    notes.push(location.error(cause));
                }
            }
        }
        let from_process = ["command", "args", "env", "inheritEnv", "cwd", "type"];
        let others = self.wrapper.members().iter().cloned();
        settings.extend(others.filter(|other| !from_process.contains(&&*other.key)));
        self.wrapper.with(settings)
    }
}
