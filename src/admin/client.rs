//! The admin API as the commands reach it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;
use url::Url;

use super::TOKEN_FILE;
use crate::net::Client;

const ADDRESS_FILE: &str = "admin-url";
const MAX_ANSWER: usize = 256 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Tells the commands where a running gateway's admin listener is, until it is dropped.
pub struct Address(PathBuf, String);

impl Address {
    pub fn publish(data_dir: &Path, url: String) -> std::io::Result<Address> {
        let path = data_dir.join(ADDRESS_FILE);
        fs::write(&path, &url).map(|()| Address(path, url))
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        // Another gateway may have started in the same folder since.
        if fs::read_to_string(&self.0).is_ok_and(|url| url == self.1) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

pub struct Remote {
    url: Url,
    credential: HeaderValue,
}

impl Remote {
    /// The gateway at `url`, or the one that runs in `data_dir`, if one does. Without `key`, the
    /// credential is that folder's admin token.
    pub fn find(
        url: Option<Url>,
        key: Option<String>,
        data_dir: &Path,
    ) -> Result<Option<Remote>, String> {
        let published = || {
            fs::read_to_string(data_dir.join(ADDRESS_FILE))
                .ok()?
                .parse()
                .ok()
        };
        let Some(url) = url.or_else(published) else {
            return Ok(None);
        };
        let credential = key.or_else(|| fs::read_to_string(data_dir.join(TOKEN_FILE)).ok());
        let credential = credential.ok_or(
            "there is no admin token in the data folder; set TRUNKLINE_KEY to your own key",
        )?;
        let credential = HeaderValue::try_from(format!("Bearer {}", credential.trim()));
        Ok(Some(Remote {
            url,
            credential: credential.map_err(|_| "the key has characters that no key has")?,
        }))
    }

    /// The outer error means that the gateway was not reached, and the inner one that it refused.
    pub async fn send(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<Result<Value, String>, String> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| "the admin URL must be http or https")?
            .pop_if_empty()
            .push("api")
            .extend(path);
        let headers = HeaderMap::from_iter([(AUTHORIZATION, self.credential.clone())]);
        let unreached = |cause: String| {
            format!(
                "cannot reach the gateway at {}: {cause}",
                url.origin().ascii_serialization()
            )
        };
        let client =
            Client::new(&url, headers, &[]).map_err(|error| unreached(error.to_string()))?;
        let response = client
            .send(method, Bytes::new(), MAX_ANSWER, TIMEOUT)
            .await
            .map_err(unreached)?;
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        Ok(match body["error"].as_str() {
            Some(refusal) => Err(refusal.to_owned()),
            None if response.status().is_success() && body.is_object() => Ok(body),
            None => Err(format!(
                "that is no admin listener: it answered HTTP {}",
                response.status()
            )),
        })
    }
}
