//! Finds the server that a resource URI belongs to, and qualifies URIs with their server's name.

use std::borrow::Cow;
use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use wildmatch::WildMatchPattern;

use super::ServerId;

const QUALIFIED: &str = "trunkline://server/";
/// The scheme by which hosts recognise an MCP App. Qualifying a URI keeps it.
const APP: &str = "ui://";
const QUALIFIED_APP: &str = "ui://trunkline/";
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Longer URIs are not matched against templates, which takes time in proportion.
const MAX_TEMPLATED: usize = 16 * 1024;

/// A glob whose wildcards are characters that no URI contains.
type Glob = WildMatchPattern<'\0', '\u{1}'>;

/// The URIs and URI templates that each server lists.
#[derive(Default)]
pub struct UriOwners {
    listed: HashMap<String, Vec<ServerId>>,
    templates: Vec<(ServerId, Glob)>,
}

/// Why a URI does not lead to exactly one server.
#[derive(Debug, PartialEq)]
pub enum RouteError {
    Unclaimed,
    Contested(Vec<ServerId>),
}

impl UriOwners {
    pub fn add_uri(&mut self, server: ServerId, uri: &str) {
        self.listed.entry(uri.to_owned()).or_default().push(server);
    }

    /// Adds a URI template. Each expression matches any text, because servers interpret templates
    /// in too many ways to be stricter.
    pub fn add_template(&mut self, server: ServerId, template: &str) {
        let mut parts = template.split('{');
        let mut glob = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            glob.push('\0');
            glob.push_str(part.split_once('}').map_or("", |(_, literal)| literal));
        }
        self.templates.push((server, Glob::new(&glob)));
    }

    /// The one server that claims `uri`, among those for which `counts` is true. A listed URI takes
    /// precedence over a template.
    pub fn owner(
        &self,
        uri: &str,
        counts: impl Fn(&ServerId) -> bool,
    ) -> Result<ServerId, RouteError> {
        let listed = self.listed.get(uri).into_iter().flatten();
        let mut owners = Vec::from_iter(listed.copied().filter(&counts));
        if owners.is_empty() && uri.len() <= MAX_TEMPLATED {
            let matching = self.templates.iter().filter(|(_, glob)| glob.matches(uri));
            owners.extend(matching.map(|(server, _)| *server).filter(&counts));
        }
        owners.dedup();
        match owners[..] {
            [] => Err(RouteError::Unclaimed),
            [server] => Ok(server),
            _ => Err(RouteError::Contested(owners)),
        }
    }
}

/// Adds the server's name to a URI. It only adds a prefix, so a qualified template expands to a
/// qualified URI.
pub fn qualify(server: &str, uri: &str) -> String {
    let server = utf8_percent_encode(server, ESCAPED_IN_NAMES);
    match uri.strip_prefix(APP) {
        Some(rest) => format!("{QUALIFIED_APP}{server}/{rest}"),
        None => format!("{QUALIFIED}{server}/{uri}"),
    }
}

/// Splits a qualified URI into the server's name and the original URI.
pub fn unqualify(uri: &str) -> Option<(Cow<'_, str>, String)> {
    let (scheme, rest) = match uri.strip_prefix(QUALIFIED_APP) {
        Some(rest) => (APP, rest),
        None => ("", uri.strip_prefix(QUALIFIED)?),
    };
    let (server, original) = rest.split_once('/')?;
    let server = percent_decode_str(server).decode_utf8().ok()?;
    Some((server, format!("{scheme}{original}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_comes_before_a_template_and_a_tie_is_refused() {
        let mut claims = UriOwners::default();
        claims.add_template(ServerId(0), "db://{table}/rows{?limit}");
        claims.add_uri(ServerId(1), "db://users/rows");
        claims.add_template(ServerId(1), "db://logs/{+rest}");
        assert_eq!(claims.owner("db://users/rows", |_| true), Ok(ServerId(1)));
        assert_eq!(
            claims.owner("db://orders/rows?limit=5", |_| true),
            Ok(ServerId(0))
        );
        assert_eq!(
            claims.owner("db://logs/rows", |_| true),
            Err(RouteError::Contested(vec![ServerId(0), ServerId(1)]))
        );
        assert_eq!(
            claims.owner("file:///x", |_| true),
            Err(RouteError::Unclaimed)
        );
    }

    #[test]
    fn a_uri_past_16_kib_matches_no_template() {
        let mut claims = UriOwners::default();
        claims.add_template(ServerId(0), "db://{table}");
        let uri = |length: usize| format!("db://{}", "x".repeat(length - 5));
        assert_eq!(claims.owner(&uri(16_384), |_| true), Ok(ServerId(0)));
        assert_eq!(
            claims.owner(&uri(16_385), |_| true),
            Err(RouteError::Unclaimed)
        );
    }

    proptest::proptest! {
        #[test]
        fn qualifying_is_reversible(server in "\\PC{1,20}", uri in "(ui://|file:///)?\\PC*") {
            let qualified = qualify(&server, &uri);
            assert_eq!(qualified.starts_with(APP), uri.starts_with(APP));
            assert_eq!(unqualify(&qualified), Some((server.into(), uri)));
        }
    }
}
