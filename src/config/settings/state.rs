//! `state`: the Redis that replicas share.

use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use url::Url;

use crate::config::parse::values::certificates;
use crate::config::parse::{ConfigSection, Field, keys};
use crate::state::RedisAddress;

keys! {
    pub mod key {
        /// `redis://…`, or `rediss://…` for TLS.
        URL = "url": Text, required;
        /// The password, in place of one in the URL and with no percent-encoding.
        PASSWORD = "password": Text;
        /// A PEM file of certificates to trust besides the system's.
        CA_FILE = "caFile": Text;
    }
}

const DEFAULT_PORT: u16 = 6379;

pub fn read(field: Field, has_secret: bool) -> Option<RedisAddress> {
    if !has_secret {
        field.report_needs(
            "`state` needs `secret`, the same for every replica; `openssl rand -hex 32` makes one",
        );
    }
    let address = match field.as_written() {
        Some(_) => url(field),
        None => in_parts(field),
    }?;
    if address.user.is_some() && address.password.is_none() {
        return field.reject("has a user but no password; a password alone follows a colon: `redis://:PASSWORD@host`");
    }
    Some(address)
}

fn in_parts(field: Field) -> Option<RedisAddress> {
    let mut section = ConfigSection::of(field)?;
    let address = section.read(key::URL, url);
    let password = section.read(key::PASSWORD, Field::text);
    let ca_file = section.get(key::CA_FILE);
    let roots = ca_file.and_then(certificates);
    section.finish_with(field, "`state`");
    let mut address = address?;
    if let Some(password) = password.filter(|password| !password.is_empty()) {
        field.reader.sensitive().add(&password);
        if address.password.replace(password).is_some() {
            return field.reject("has a password both in `url` and in `password`");
        }
    }
    match (ca_file, &mut address.tls) {
        (Some(file), None) => return file.reject("needs a `url` that starts with `rediss://`"),
        (Some(_), Some(trusted)) => *trusted = roots?,
        (None, _) => {}
    }
    Some(address)
}

/// Reads a Redis URL. No error repeats the text, which may hold a password.
fn url(field: Field) -> Option<RedisAddress> {
    const FORM: &str = "must be like `redis://user:password@host:6379/0`, or `rediss://` for TLS, \
                        with any `/`, `?`, `#` or `%` in the password percent-encoded";
    let Ok(url) = Url::parse(field.text()?.trim()) else {
        return field.reject(FORM);
    };
    field.reader.sensitive().scan_url(&url);
    address(&url).or_else(|| field.reject(FORM))
}

fn address(url: &Url) -> Option<RedisAddress> {
    if url.query().is_some() || url.fragment().is_some() {
        return None;
    }
    let decoded = |text| {
        let text = percent_decode_str(text).decode_utf8().ok()?;
        Some((!text.is_empty()).then(|| text.into_owned()))
    };
    let host = url.host_str()?.trim_matches(['[', ']']);
    Some(RedisAddress {
        host: ServerName::try_from(host.to_owned()).ok()?,
        port: url.port().unwrap_or(DEFAULT_PORT),
        database: match url.path().trim_matches('/') {
            "" => 0,
            number => number.parse().ok()?,
        },
        user: decoded(url.username())?,
        password: decoded(url.password().unwrap_or_default())?,
        tls: match url.scheme() {
            "redis" | "valkey" => None,
            "rediss" | "valkeys" => Some(Vec::new()),
            _ => return None,
        },
    })
}
