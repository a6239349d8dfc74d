//! Reads `policy.hooks`: the services that inspect calls, results and input requests.

use std::time::Duration;

use strum::IntoEnumIterator;

use super::patterns;
use super::server::remote;
use crate::config::model::{HookConfig, HookPoint, RemoteKind, ServerConfig};
use crate::config::parse::values::{duration, variant};
use crate::config::parse::{ConfigSection, Field, Shape, keys};

keys! {
    mod key {
        /// `call`, `result`, `question`, or a list of them.
        ON = "on": OneOrMore(&Choice(HookPoint::VARIANTS)), required;
        /// The patterns of what it checks, by default everything.
        MATCH = "match": OneOrMore(&Text);
        /// An `http` or `https` URL. Credentials in it are sent as for a server.
        URL = "url": Text, required;
        /// How long to wait for the hook's answer.
        TIMEOUT = "timeout": Time = "5s";
    }
}

/// One entry of `policy.hooks`.
pub const SHAPE: Shape = Shape::Section(&[key::ALL, remote::key::ALL]);

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// One hook for each point of the entry.
pub fn read(field: Field, servers: &[ServerConfig]) -> Option<Vec<HookConfig>> {
    let mut entry = ConfigSection::of(field)?;
    let named = entry.one_or_more(key::ON, variant);
    let patterns = patterns::or_everything(entry.get(key::MATCH), servers);
    let timeout = entry.read(key::TIMEOUT, duration);
    for &key in remote::key::ALL {
        entry.get(key);
    }
    let url = entry.get(key::URL);
    let remote = url.map(|url| remote::read(url, Some(RemoteKind::Http), &mut entry));
    entry.finish_with(field, "a hook");
    let (named, remote) = (named?, remote?);
    let points = HookPoint::iter().filter(|point| named.contains(point));
    let hooks = points.map(|on| HookConfig {
        on,
        patterns: patterns.clone(),
        url: remote.url.clone(),
        headers: remote.headers.clone(),
        extra_roots: remote.extra_roots.clone(),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        label: field.label("hook").into(),
    });
    Some(hooks.collect())
}
