//! The admin API's client, which the commands use.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use super::TOKEN_FILE;
use super::published::address_in;
use crate::net::{HttpClient, is_loopback};
use crate::protocol::Object;

const MAX_RESPONSE: usize = 256 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct AdminClient {
    url: Url,
    credential: HeaderValue,
}

impl AdminClient {
    /// A client for the gateway at `url`, or for the one that runs in `data_dir`, if one does.
    /// Without `key`, the credential is that folder's admin token, which is never sent to another
    /// host.
    pub fn find(
        url: Option<Url>,
        key: Option<String>,
        data_dir: &Path,
    ) -> Result<Option<AdminClient>, String> {
        let published = || address_in(data_dir);
        let Some(url) = url.or_else(published) else {
            return Ok(None);
        };
        let is_own =
            is_loopback(&url) || published().is_some_and(|own| own.origin() == url.origin());
        if key.is_none() && !is_own {
            return Err(
                "this data folder's admin token is not sent to another host; \
                        set TRUNKLINE_KEY to your key for that gateway, or to its admin token"
                    .into(),
            );
        }
        let credential = key.or_else(|| fs::read_to_string(data_dir.join(TOKEN_FILE)).ok());
        let credential = credential.ok_or(
            "there is no admin token in the data folder; set TRUNKLINE_KEY to your own key",
        )?;
        AdminClient::at(url, &credential).map(Some)
    }

    pub fn at(url: Url, credential: &str) -> Result<AdminClient, String> {
        let credential = HeaderValue::try_from(format!("Bearer {}", credential.trim()));
        Ok(AdminClient {
            url,
            credential: credential.map_err(|_| "the key has characters that no key has")?,
        })
    }

    /// Sends a request, and returns the response's body, which is a JSON object.
    pub async fn send(&self, request: AdminRequest) -> Result<Bytes, AdminClientError> {
        let mut url = self.url.clone();
        let origin = url.origin().ascii_serialization();
        let unreached = |cause: String| {
            AdminClientError::Unreachable(format!("cannot reach the gateway at {origin}: {cause}"))
        };
        url.path_segments_mut()
            .map_err(|()| unreached("the admin URL must be http or https".into()))?
            .pop_if_empty()
            .push("api")
            .extend(request.path);
        url.set_query(request.query.as_deref().or(self.url.query()));
        let headers = HeaderMap::from_iter([(AUTHORIZATION, self.credential.clone())]);
        let client =
            HttpClient::new(&url, headers, &[]).map_err(|error| unreached(error.to_string()))?;
        let response = client.send(request.method, request.body, MAX_RESPONSE, request.timeout);
        let (head, body) = response.await.map_err(unreached)?.into_parts();
        let (status, answer) = (head.status, Object::parse(&body));
        if answer.is_some() && status.is_success() {
            return Ok(body);
        }
        match answer.as_ref().and_then(|answer| answer.string("error")) {
            Some(why) => Err(AdminClientError::Refused(status, why.into_owned())),
            None => Err(unreached(format!(
                "that is no admin listener: it answered HTTP {status}"
            ))),
        }
    }
}

pub enum AdminClientError {
    Unreachable(String),
    Refused(StatusCode, String),
}

/// One request to the admin API.
pub struct AdminRequest {
    method: Method,
    /// What follows `/api/`.
    path: Vec<String>,
    pub query: Option<String>,
    body: Bytes,
    timeout: Duration,
}

impl AdminRequest {
    pub fn get(path: &[&str]) -> AdminRequest {
        AdminRequest {
            method: Method::GET,
            path: path.iter().map(|&segment| segment.to_owned()).collect(),
            query: None,
            body: Bytes::new(),
            timeout: TIMEOUT,
        }
    }

    pub fn post(path: &[&str], body: impl Into<Bytes>) -> AdminRequest {
        AdminRequest {
            method: Method::POST,
            body: body.into(),
            ..AdminRequest::get(path)
        }
    }

    /// Lifts the timeout, for a request that a server's own timeouts bound.
    pub fn without_timeout(mut self) -> AdminRequest {
        self.timeout = Duration::from_secs(24 * 3600);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::Published;

    #[test]
    fn the_folders_admin_token_goes_to_no_other_host() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(TOKEN_FILE), "token").unwrap();
        let _own = Published::address(folder.path(), "https://own.example:9787".into()).unwrap();
        for (url, key, sent) in [
            ("http://127.0.0.1:1", None, Some("Bearer token")),
            ("https://own.example:9787", None, Some("Bearer token")),
            ("http://own.example:9787", None, None),
            ("https://other.example", None, None),
            ("https://other.example", Some("key"), Some("Bearer key")),
        ] {
            let found = AdminClient::find(url.parse().ok(), key.map(Into::into), folder.path());
            let credential = found.ok().flatten().map(|remote| remote.credential);
            assert_eq!(credential, sent.map(HeaderValue::from_static), "{url}");
        }
    }
}
