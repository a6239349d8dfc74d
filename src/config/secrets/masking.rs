//! Collects the values to mask when a server echoes them. Paths and common words are left out,
//! since masking them would only make errors unreadable.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Url;

use super::{CommandLine, MIN_SECRET_LENGTH, sounds_secret};
use crate::config::model::USER_DIR;

/// The length below which a value is masked only if its name sounds secret.
const MIN_UNNAMED_LENGTH: usize = 8;

/// The values to mask, collected while the configuration is read.
#[derive(Default)]
pub struct SecretSet(BTreeSet<String>);

impl SecretSet {
    /// Adds a value that is known to be secret.
    pub fn add(&mut self, value: &str) {
        // Output is masked line by line, and a private key has many.
        for part in value.lines().chain([value]).map(str::trim) {
            if part.len() >= MIN_SECRET_LENGTH && !part.contains(USER_DIR) {
                self.0.insert(part.to_owned());
            }
        }
    }

    /// Adds a value from where secrets are usually kept, unless it is plainly harmless. Those are
    /// variables, an `envFile`, headers and queries.
    pub fn add_unless_harmless(&mut self, name: &str, value: &str) {
        self.add_if_secret(name, value);
        if !is_harmless(value) {
            self.add_with_token(value);
        }
    }

    /// Adds a value that is written in the file, but only if its name or its form marks it as
    /// secret.
    pub fn add_if_secret(&mut self, name: &str, value: &str) {
        if let Some(url) = as_url(value) {
            self.scan_url(&url);
        }
        // Base64 may start with a slash, so here a path has to exist.
        let is_path = || looks_like_path(value) && Path::new(value).exists();
        let is_count = name.to_ascii_lowercase().contains("tokens") && value.parse::<u32>().is_ok();
        if sounds_secret(name) && !is_count && !is_path() {
            self.add_with_token(value);
        }
    }

    /// Adds the secrets in a process's arguments.
    pub fn scan_arguments(&mut self, arguments: &[String]) {
        self.scan_words(arguments.iter().map(String::as_str));
        for argument in arguments {
            self.scan_line(argument);
        }
    }

    /// Adds the secret in `-pX`, also in a shell command, and returns `line` with `argument`
    /// appended. The word after a lone `-p` is too often an ordinary one to be masked.
    pub fn scan_attached<'t>(
        &mut self,
        mut line: CommandLine<'t>,
        argument: &'t str,
    ) -> CommandLine<'t> {
        for word in argument.split_whitespace() {
            let secret = line.attached_secret(word).unwrap_or_default();
            self.add(secret.trim_matches(['"', '\'']));
            line = line.after(word);
        }
        line
    }

    /// Adds the secrets in a text with several words: a shell command, a connection string or JSON.
    pub fn scan_line(&mut self, line: &str) {
        let bare = line.replace("\": ", ":").replace(['"', '\'', '\\'], "");
        let words = bare.split(|c: char| c.is_whitespace() || ";,{}".contains(c));
        self.scan_words(words.filter(|word| !word.is_empty()));
    }

    /// Finds `--token X`, `--token=X`, `TOKEN=X`, `Authorization: X` and URLs.
    fn scan_words<'a>(&mut self, arguments: impl Iterator<Item = &'a str>) {
        let mut flag = "";
        for argument in arguments {
            let is_flag = argument.starts_with('-');
            self.add_if_secret(if is_flag { "" } else { flag }, argument);
            // `@scope/oauth:latest` is a package or an image.
            let pair = argument.split_once(['=', ':']);
            let pair = pair.filter(|(name, _)| !name.contains('/'));
            if let Some((name, value)) = pair {
                self.add_if_secret(name, value.trim());
            }
            let names_next = is_flag && pair.is_none() || argument == "Bearer";
            flag = if names_next { argument } else { "" };
        }
    }

    /// Adds the secrets in a URL's credentials, path and query.
    pub fn scan_url(&mut self, url: &Url) {
        // A user name with no password is a token.
        let credential = url.password().unwrap_or(url.username());
        let pairs = url.query().unwrap_or_default().split('&');
        let query = pairs.map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        // Some services put the key in the path.
        let segments = url.path().split('/').filter(|segment| {
            segment.len() >= 20 && segment.contains(|c: char| c.is_ascii_digit())
        });
        let secrets = query
            .filter(|(name, value)| sounds_secret(name) || !is_harmless(value))
            .map(|(_, value)| value);
        for encoded in secrets.chain(segments).chain([credential]) {
            self.add(encoded);
            self.add(&percent_decode_str(encoded).decode_utf8_lossy());
        }
    }

    /// Returns the values, longest first, so that none is masked in part because it contains
    /// another.
    pub fn longest_first(self) -> Vec<SecretString> {
        let mut values = Vec::from_iter(self.0);
        values.sort_by_key(|value| Reverse(value.len()));
        values.into_iter().map(SecretString::from).collect()
    }

    /// Adds `Bearer X` and also `X`.
    fn add_with_token(&mut self, value: &str) {
        self.add(value);
        if let Some((_, token)) = value.split_once(' ')
            && !token.trim().contains(' ')
        {
            self.add(token);
        }
    }
}

fn is_harmless(value: &str) -> bool {
    let is_word = value.len() <= 12 && value.chars().all(|c| c.is_ascii_lowercase());
    value.len() < MIN_UNNAMED_LENGTH
        || is_word
        || looks_like_path(value)
        || value.parse::<IpAddr>().is_ok()
        || value.parse::<SocketAddr>().is_ok()
        // Its secret parts are masked on their own.
        || as_url(value).is_some()
}

fn looks_like_path(value: &str) -> bool {
    let starts = ["/", "./", "../", "~/"];
    starts.iter().any(|start| value.starts_with(start))
}

fn as_url(value: &str) -> Option<Url> {
    Url::parse(value).ok().filter(Url::has_host)
}
