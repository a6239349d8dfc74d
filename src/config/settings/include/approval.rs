//! What a person is shown of an untrusted server, and the digest that their approval is tied to.
//!
//! The summary is made from the entry as written, so no variable and no file can get into it.
//! A secret in the entry itself is hidden only where it stands: if it were hidden wherever it
//! occurs, an entry could hide its own command by calling it a token.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{self, SHA256};
use itertools::Itertools;
use secrecy::ExposeSecret;
use serde_json::{Value as Json, json};

use crate::config::diagnostic::escape_invisible;
use crate::config::model::{EntryApproval, ServerConfig, TransportConfig};
use crate::config::parse::{Field, variables};
use crate::config::secrets::{CommandLine, SecretSet};

const HIDDEN: &str = "[hidden]";

/// Builds what a person approves of a server's entry.
pub fn of(entry: Field, server: &ServerConfig) -> EntryApproval {
    let written = entry.node.to_json();
    let whole = json!([server.name, written, expanded(&server.transport)]).to_string();
    let mut digest = [0; 32];
    digest.copy_from_slice(digest::digest(&SHA256, whole.as_bytes()).as_ref());
    let summary = summary(entry);
    EntryApproval { digest, summary }
}

fn expanded(transport: &TransportConfig) -> Json {
    match transport {
        TransportConfig::Process(process) => {
            let env = Vec::from_iter(process.exposed_env());
            let cwd = process.cwd.as_os_str().as_encoded_bytes();
            json!([process.command, process.args, env, cwd])
        }
        TransportConfig::Remote(remote) => {
            let headers = remote.headers.iter();
            let headers = headers.map(|(name, value)| (name.as_str(), value.as_bytes()));
            let roots = Vec::from_iter(remote.extra_roots.iter().map(hex::encode));
            json!([remote.url.as_str(), BTreeSet::from_iter(headers), roots])
        }
    }
}

fn summary(entry: Field) -> String {
    let mut lines = vec![format!("from: {}", entry.document.path.display())];
    let mut read = BTreeSet::new();
    let program = entry.node.text_of("command").unwrap_or_default();
    for setting in entry.node.members() {
        let mut value = setting.node.to_json();
        read.extend(variables::names(&value.to_string()).map(str::to_owned));
        match (&*setting.key, &mut value) {
            ("inheritEnv", Json::Array(globs)) => {
                read.extend(globs.iter().filter_map(Json::as_str).map(str::to_owned))
            }
            ("url", Json::String(url)) => *url = shown_url(url),
            ("args", Json::Array(args)) => hide_in_arguments(program, args),
            ("env", Json::Object(env)) => hide_in_map(env, SecretSet::add_if_secret),
            ("auth" | "oauth", _) => hide_client_secret(&mut value),
            ("headers", Json::Object(headers)) => {
                hide_in_map(headers, SecretSet::add_unless_harmless)
            }
            _ => {}
        }
        lines.push(format!("{}: {value}", setting.key));
    }
    if !read.is_empty() {
        let names = read.iter().join(", ");
        lines.push(format!("reads the gateway's variables: {names}"));
    }
    lines.iter().map(|line| escape_invisible(line)).join("\n")
}

fn hide_in_map(map: &mut serde_json::Map<String, Json>, add: fn(&mut SecretSet, &str, &str)) {
    for (name, value) in map {
        if let Json::String(text) = value {
            *text = hide(text, |secrets| add(secrets, name, text), |_| true);
        }
    }
}

fn hide_client_secret(settings: &mut Json) {
    for (name, value) in settings.as_object_mut().into_iter().flatten() {
        match value {
            Json::String(text) if name == "clientSecret" => {
                *text = hide(text, |secrets| secrets.add(text), |_| true)
            }
            deeper => hide_client_secret(deeper),
        }
    }
}

fn hide_in_arguments(program: &str, args: &mut [Json]) {
    // What a shell could take for a command stays in view.
    let is_word =
        |secret: &str| !secret.contains(|c: char| c.is_whitespace() || ";|`$(<>".contains(c));
    let written = args.to_vec();
    let (mut previous, mut line) = ("", CommandLine::of(program));
    for (arg, text) in args.iter_mut().zip(written.iter().map(Json::as_str)) {
        let Some(text) = text else { continue };
        let is_flag = previous.starts_with('-') && !previous.contains('=');
        let pair = [std::mem::replace(&mut previous, text), text].map(str::to_owned);
        let find = |secrets: &mut SecretSet| {
            secrets.scan_arguments(&pair[usize::from(!is_flag)..]);
            line = secrets.scan_attached(line, text);
        };
        *arg = hide(text, find, is_word).into();
    }
}

/// The URL with its secrets hidden. The host is always shown.
fn shown_url(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
    let hostless = format!("http://host{path}");
    let find = |secrets: &mut SecretSet| secrets.add_if_secret("", &hostless);
    let path = hide(path, find, |_| true);
    match authority.rsplit_once('@') {
        Some((_, host)) => format!("{scheme}{HIDDEN}@{host}{path}"),
        None => format!("{scheme}{authority}{path}"),
    }
}

fn hide(text: &str, find: impl FnOnce(&mut SecretSet), may_hide: impl Fn(&str) -> bool) -> String {
    let mut secrets = SecretSet::default();
    find(&mut secrets);
    let mut shown = text.to_owned();
    for secret in secrets.longest_first() {
        let secret = secret.expose_secret();
        let is_reference = secret.contains("${") && !secret.contains(":-");
        let is_hidden = may_hide(secret) && !is_reference;
        if let Some(at) = shown.rfind(secret).filter(|_| is_hidden) {
            shown.replace_range(at..at + secret.len(), HIDDEN);
        }
    }
    shown
}
