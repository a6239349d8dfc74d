//! Parsing the `WWW-Authenticate` challenge with which a server refuses a request.

use std::sync::LazyLock;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use regex::Regex;

const MAX_SCOPES: usize = 100;

/// Matches one parameter. It is lenient, since servers leave even URLs unquoted.
static PARAMETER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"([A-Za-z_]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^ ,]+))"#).ok());

/// The parameters of a Bearer challenge (RFC 6750 and RFC 9728).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Challenge {
    pub error: Option<String>,
    pub scopes: Vec<String>,
    pub resource_metadata: Option<String>,
}

impl Challenge {
    pub fn read(headers: &HeaderMap) -> Option<Challenge> {
        headers.get(WWW_AUTHENTICATE)?;
        let (pattern, mut challenge) = (PARAMETER.as_ref()?, Challenge::default());
        let values = headers.get_all(WWW_AUTHENTICATE).iter();
        let texts = values.filter_map(|value| value.to_str().ok());
        for found in texts.flat_map(|text| pattern.captures_iter(text)) {
            let value = found.get(2).or(found.get(3))?.as_str().replace('\\', "");
            match &*found.get(1)?.as_str().to_ascii_lowercase() {
                "error" => challenge.error = Some(value),
                "resource_metadata" => challenge.resource_metadata = Some(value),
                "scope" => {
                    let scopes = value.split_whitespace().take(MAX_SCOPES);
                    challenge.scopes = scopes.map(str::to_owned).collect();
                }
                _ => {}
            }
        }
        Some(challenge)
    }

    pub fn wants_more_scopes(&self) -> bool {
        self.error.as_deref() == Some("insufficient_scope")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_quoted_or_not_and_never_from_within_another() {
        let header = r#"Bearer Scope="a b", error_description="try \"x\", scope=all", resource_metadata=https://rs.example/m, error=insufficient_scope"#;
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
        let expected = Challenge {
            error: Some("insufficient_scope".into()),
            scopes: vec!["a".into(), "b".into()],
            resource_metadata: Some("https://rs.example/m".into()),
        };
        assert_eq!(Challenge::read(&headers), Some(expected));
        assert_eq!(Challenge::read(&HeaderMap::new()), None);
    }
}
