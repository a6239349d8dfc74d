//! `mcpServers`: the settings that every server has, and the choice of its transport.

pub mod auth;
mod process;
pub mod remote;
pub mod sandbox;

use std::time::Duration;

use secrecy::SecretString;

use super::output;
use super::server_policy::ServerPolicy;
use crate::config::clients::TOOL_FILTERS;
use crate::config::diagnostic::{Location, quoted, suggestion};
use crate::config::model::*;
use crate::config::parse::values::{count, duration, usable_name, variant, word};
use crate::config::parse::{ConfigReader, ConfigSection, Field, Shape, keys};

keys! {
    mod key {
        /// The program, run without a shell. With a slash it is a path; any other is looked up in
        /// `PATH`.
        COMMAND = "command": Text;
        /// An `http`, `https`, `ws` or `wss` URL. A user name and password in it are sent as Basic
        /// authorization.
        URL = "url": Text;
        /// `stdio`, `http` (or `streamable-http`), `sse` or `ws`, by default from `command` or
        /// `url`. An HTTP URL with no `type` tries `http`, then `sse`.
        TYPE = "type": Choice(TYPES);
        /// `modern` (2026-07-28) or `legacy` (earlier revisions) skips detection.
        PROTOCOL = "protocol": Choice(ProtocolChoice::VARIANTS) = "auto";
        /// The input requests that it may send to clients: `elicitation`, `sampling`, `roots`.
        CLIENT_FEATURES = "clientFeatures": List(&Choice(&FEATURES)) = ["elicitation"];
        /// One instance for each `user`, for each legacy client `session`, or `shared` by all.
        ISOLATION = "isolation": Choice(Isolation::VARIANTS) = "user";
        /// An idle instance ends after this.
        IDLE_TIMEOUT = "idleTimeout": Time = "30m";
        /// The number of instances at one time. By default, a process has [as many as there is memory
        /// for](servers.md#how-many-instances), and a URL 20,000.
        MAX_INSTANCES = "maxInstances": Count;
        /// How long a call may go without progress. [Waiting for a person](servers.md#timeouts)
        /// does not count.
        TIMEOUT = "timeout": Time = "5m";
        /// How long a call may take in all, and how long a confirmation or a sign-in prompt waits.
        /// The default is `1h`, or `timeout` if that is longer.
        MAX_DURATION = "maxDuration": Time;
        /// How long an instance may take to be ready. The default is `2m` for a process and `30s`
        /// for a URL.
        STARTUP_TIMEOUT = "startupTimeout": Time;
        /// Tools are named `<prefix>__<tool>`. It has letters, digits, `_` and `-`, or is empty; by
        /// default it is the server's name.
        PREFIX = "prefix": Text;
        /// A map from original names to new ones.
        RENAME = "rename": Named(&Text);
        /// This server's own caps.
        OUTPUT = "output": Section(&[output::override_key::ALL]);
        /// Holds new and changed tools until they are approved.
        PIN = "pin": Flag = false;
        /// Does not start it. `--only SERVER` disables all the others.
        DISABLED = "disabled": Flag = false;
    }
}

/// One entry of `mcpServers`.
pub const SHAPE: Shape = Shape::NeedsAny(
    &[key::COMMAND, key::URL, key::DISABLED],
    &Shape::Ignoring(
        CLIENT_HINTS,
        &Shape::Section(&[
            key::ALL,
            process::key::ALL,
            remote::key::ALL,
            auth::key::ALL,
        ]),
    ),
);

const FEATURES: [&str; 3] = ["elicitation", "sampling", "roots"];

const MINUTE: Duration = Duration::from_secs(60);

const TYPES: &[&str] = &[
    "stdio",
    "http",
    "streamable-http",
    "streamable_http",
    "streamableHttp",
    "sse",
    "ws",
];

/// Keys of a `.mcp.json` that only steer a client's own display and prompts.
const CLIENT_HINTS: &[&str] = &["alwaysLoad", "alwaysAllow", "autoApprove"];

/// A server's entry, and those of earlier files that it replaces.
pub type ServerEntry<'a> = (Field<'a>, Vec<Field<'a>>);

/// Reads every server, and applies `serverPolicy` and `--only` to each.
pub fn read_all(
    reader: &ConfigReader,
    named: &[ServerEntry],
    policy: &ServerPolicy,
    only: &[String],
) -> Vec<ServerConfig> {
    let names = || named.iter().map(|(field, _)| field.name);
    for wanted in only {
        if reader.all_files_parsed() && !names().any(|name| name == wanted) {
            let hint = suggestion(wanted, names());
            let cause = format!("no server is named {}{hint}", quoted(wanted));
            reader.report(Location::Named("--only"), cause);
        }
    }
    let servers = named.iter().map(|(field, replaced)| {
        check_endpoint_name(*field, "server");
        for (position, earlier) in replaced.iter().enumerate() {
            read(earlier.inactive(), position > 0);
        }
        let left_out = !only.is_empty() && !only.iter().any(|name| name == field.name);
        let blocked = policy.blocks(*field);
        let is_inactive = left_out || blocked.is_some();
        let read = |field| read(field, !replaced.is_empty());
        let server = if is_inactive {
            read(field.inactive())
        } else {
            reader.read_entry(*field, read)
        };
        ServerConfig {
            disabled: server.disabled || left_out,
            is_left_out: left_out && !server.disabled,
            blocked,
            ..server
        }
    });
    servers.collect()
}

/// The server of `trunkline stdio --url`. The bridge has one user and restricts nothing: the
/// gateway at the other end does that.
pub fn for_bridge(
    reader: &ConfigReader,
    url: &str,
    bearer: Option<SecretString>,
) -> Option<ServerConfig> {
    let mut server = at_url(reader, "--url", url, bearer)?;
    server.client_features.sampling = true;
    server.client_features.roots = true;
    server.isolation = Isolation::Shared;
    server.timeout = 24 * 60 * MINUTE;
    server.max_duration = server.timeout;
    Some(server)
}

/// The server at a URL from the command line, where it is called `location`.
pub fn at_url(
    reader: &ConfigReader,
    location: &'static str,
    url: &str,
    bearer: Option<SecretString>,
) -> Option<ServerConfig> {
    let remote = remote::from_argument(reader, location, url, bearer)?;
    Some(defaults("remote", TransportConfig::Remote(remote)))
}

/// Checks the name of a server or a profile, which is served at `/mcp/<name>`.
pub fn check_endpoint_name(field: Field, kind: &str) {
    let message = match usable_name(field.name) {
        Ok("." | "..") => "cannot be part of a URL's path".to_owned(),
        Ok(RESERVED_NAME) => "is reserved for the gateway's own tools".to_owned(),
        Ok(_) => return,
        Err(message) => message,
    };
    field.report_key(format!("the {kind} name {} {message}", quoted(field.name)));
}

fn defaults(name: &str, transport: TransportConfig) -> ServerConfig {
    ServerConfig {
        name: name.to_owned(),
        protocol: ProtocolChoice::Auto,
        client_features: ClientFeatures {
            elicitation: true,
            sampling: false,
            roots: false,
        },
        isolation: Isolation::User,
        idle_timeout: 30 * MINUTE,
        max_instances: None,
        prefix: name.to_owned(),
        rename: Vec::new(),
        timeout: 5 * MINUTE,
        max_duration: 60 * MINUTE,
        startup_timeout: match transport {
            // A first `npx` download takes over a minute.
            TransportConfig::Process(_) => 2 * MINUTE,
            TransportConfig::Remote(_) => MINUTE / 2,
        },
        max_output_bytes: None,
        max_binary_bytes: None,
        disabled: false,
        is_left_out: false,
        pin: false,
        blocked: None,
        approval: None,
        auth: ServerAuth::default_for(&transport),
        transport,
    }
}

/// Reads one entry. It returns a server even after an error, so that the rules which name it are
/// not reported too.
fn read(field: Field, replaces: bool) -> ServerConfig {
    let entry = ConfigSection::of(field);
    let is_map = entry.is_some();
    let mut entry = entry.unwrap_or_else(|| ConfigSection::new([]));
    entry.refuse("headersHelper");
    entry.skip(|key| CLIENT_HINTS.contains(&key));
    entry.skip(|key| {
        field.document.is_included && TOOL_FILTERS.iter().any(|(filter, _)| *filter == key)
    });
    let is_disabled = entry.flag(key::DISABLED);
    if is_disabled {
        entry.make_inactive();
    }
    let has_transport = entry.get(key::COMMAND).or(entry.get(key::URL)).is_some();
    let isolation = entry.read(key::ISOLATION, variant);
    let mut server = defaults(field.name, transport(field, &mut entry, isolation));
    server.disabled = is_disabled;
    server.isolation = isolation.unwrap_or(server.isolation);
    server.auth = auth::read(&mut entry, &server.transport, isolation);
    common_settings(&mut entry, &mut server);
    let misspelled = entry.finish();
    // `disabled: true` alone switches off a server of an earlier file.
    if is_map && !(has_transport || misspelled || (is_disabled && replaces)) {
        let name = quoted(field.name);
        field.report_key(format!("the server {name} needs a `command` or a `url`"));
    }
    server
}

fn common_settings(entry: &mut ConfigSection, server: &mut ServerConfig) {
    entry.set(&mut server.protocol, key::PROTOCOL, variant);
    entry.set(&mut server.client_features, key::CLIENT_FEATURES, features);
    entry.set(&mut server.idle_timeout, key::IDLE_TIMEOUT, duration);
    server.max_instances = entry.read(key::MAX_INSTANCES, count(1));
    entry.set(&mut server.prefix, key::PREFIX, prefix);
    entry.set(&mut server.timeout, key::TIMEOUT, duration);
    // A long `timeout` is not cut short by a limit that nobody wrote.
    server.max_duration = server.max_duration.max(server.timeout);
    entry.set(&mut server.max_duration, key::MAX_DURATION, duration);
    entry.set(&mut server.startup_timeout, key::STARTUP_TIMEOUT, duration);
    server.pin = entry.flag(key::PIN);
    server.rename = entry.map(key::RENAME, rename);
    (server.max_output_bytes, server.max_binary_bytes) =
        output::overrides(entry.section(key::OUTPUT));
}

fn transport(
    server: Field,
    entry: &mut ConfigSection,
    isolation: Option<Isolation>,
) -> TransportConfig {
    let (command, url) = (entry.get(key::COMMAND), entry.get(key::URL));
    let declared = entry.get(key::TYPE);
    let declared = declared.and_then(|field| Some((field, remote_kind(word(TYPES)(field)?))));
    match (command, url, declared) {
        (Some(_), Some(url), _) => url.reject::<()>("cannot be given together with `command`"),
        (Some(_), _, Some((field, Some(_)))) => field.reject("needs a `url`, not a `command`"),
        (_, Some(_), Some((field, None))) => field.reject("needs a `command`, not a `url`"),
        _ => None,
    };
    let (foreign_keys, owner) = match url {
        Some(_) => (process::key::ALL, "command"),
        None => (remote::key::ALL, "url"),
    };
    // Editors write an empty `env` or `args` for every server.
    for field in foreign_keys.iter().filter_map(|&key| entry.get(key)) {
        if command.is_some() != url.is_some() && !field.is_empty() {
            let name = quoted(field.name);
            field.report_key(format!("{name} is only for a server with a `{owner}`"));
        }
    }
    let Some(url) = url else {
        let shared = isolation == Some(Isolation::Shared);
        return TransportConfig::Process(process::read(server, entry, shared));
    };
    let kind = declared.and_then(|(_, kind)| kind);
    TransportConfig::Remote(remote::read(url, kind, entry))
}

/// The transport that one of [`TYPES`] names, or `None` for a process.
fn remote_kind(word: &str) -> Option<RemoteKind> {
    match word {
        "stdio" => None,
        "sse" => Some(RemoteKind::Sse),
        "ws" => Some(RemoteKind::WebSocket),
        _ => Some(RemoteKind::Http),
    }
}

fn features(field: Field) -> Option<ClientFeatures> {
    let named = field.list(word(&FEATURES));
    let [elicitation, sampling, roots] = FEATURES.map(|kind| named.contains(&kind));
    Some(ClientFeatures {
        elicitation,
        sampling,
        roots,
    })
}

fn prefix(field: Field) -> Option<String> {
    field.parse(|text| match text {
        RESERVED_NAME => Err("is reserved for the gateway's own tools"),
        _ => exposed_name(text),
    })
}

fn rename(field: Field) -> Option<(String, String)> {
    let new = field.parse(|text| match text {
        "" => Err("cannot be renamed to nothing"),
        _ => exposed_name(text),
    })?;
    Some((field.name.to_owned(), new))
}

fn exposed_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let name = text.chars().all(allowed).then(|| text.to_owned());
    name.ok_or("can only have letters, digits, `_` and `-` in its value")
}
