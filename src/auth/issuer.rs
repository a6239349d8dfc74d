//! Keeping an issuer's keys up to date: when they are fetched, and how long they outlast an outage.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::key_set::KeySet;
use crate::config::{IssuerConfig, IssuerKeys};
use crate::oauth::{IssuerMetadata, OauthHttp};

/// The shortest time between two fetches that are caused by tokens with unknown keys.
pub const MIN_REFETCH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const FILE_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A key that was withdrawn during an outage is trusted for this long at most.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// A trusted issuer of JWTs, with its current keys.
pub struct Issuer {
    pub config: IssuerConfig,
    cached: Mutex<CachedKeys>,
    /// Locked for the duration of a fetch.
    fetches: Arc<tokio::sync::Mutex<FetchTimes>>,
}

#[derive(Default)]
struct CachedKeys {
    keys: Arc<KeySet>,
    fetched: Option<Instant>,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
}

/// When the last fetch ended, and when the last one that a token caused did.
#[derive(Default)]
struct FetchTimes {
    any: Option<Instant>,
    for_token: Option<Instant>,
}

impl Issuer {
    /// Starts refreshing the keys in the background. This fails only for `jwksFile`: a file, unlike
    /// a host, is expected to be there from the start.
    pub async fn start(config: IssuerConfig) -> io::Result<Arc<Issuer>> {
        let issuer = Arc::new(Issuer {
            config,
            cached: Mutex::default(),
            fetches: Arc::default(),
        });
        if issuer.has_file() {
            let name = &issuer.config.issuer;
            let unusable = |cause| io::Error::other(format!("`jwksFile` of {name}: {cause}"));
            issuer.fetch().await.map_err(unusable)?;
        }
        tokio::spawn(refresh_periodically(Arc::downgrade(&issuer)));
        Ok(issuer)
    }

    pub fn keys(&self) -> Arc<KeySet> {
        self.cached.lock().keys.clone()
    }

    pub fn is_reachable(&self) -> bool {
        self.cached.lock().failure.is_none()
    }

    /// Fetches the keys for a token whose key is unknown. It joins a fetch that is under way, and
    /// does nothing if another token has just caused one.
    pub async fn refetch(self: &Arc<Self>) {
        let requested_at = Instant::now();
        let mut fetches = self.fetches.clone().lock_owned().await;
        let is_too_soon = |last: Instant| last.elapsed() < MIN_REFETCH_INTERVAL;
        if fetches.any > Some(requested_at) || fetches.for_token.is_some_and(is_too_soon) {
            return;
        }
        let issuer = self.clone();
        // Spawned, or a client could disconnect to cancel the fetch and evade the minimum interval.
        let fetch = tokio::spawn(async move {
            issuer.refresh(&mut fetches).await;
            fetches.for_token = fetches.any;
        });
        let _ = fetch.await;
    }

    async fn refresh(&self, fetches: &mut FetchTimes) {
        if let Err(cause) = self.fetch().await {
            let (issuer, mut cached) = (&self.config.issuer, self.cached.lock());
            if cached.failure.as_ref() != Some(&cause) {
                tracing::warn!(issuer, cause, "an issuer's keys could not be fetched");
            }
            cached.failure = Some(cause);
            let outdated = cached.fetched.take_if(|at| at.elapsed() >= MAX_AGE);
            if outdated.is_some() {
                tracing::error!(issuer, "an issuer's keys are too old to be trusted");
                cached.keys = Arc::default();
            }
        }
        fetches.any = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<(), String> {
        let document = self.read_key_set().await?;
        let keys = Arc::new(self.keys().updated(&document)?);
        let (issuer, usable, mut cached) = (&self.config.issuer, keys.count(), self.cached.lock());
        if cached.fetched.is_none() || cached.failure.is_some() || cached.keys.count() != usable {
            match usable {
                0 => tracing::warn!(issuer, "an issuer has no usable key"),
                _ => tracing::info!(issuer, usable, "an issuer's keys were fetched"),
            }
        }
        *cached = CachedKeys {
            keys,
            fetched: Some(Instant::now()),
            failure: None,
        };
        Ok(())
    }

    /// Reads the JWKS document: from a file, from a URL, or through the issuer's metadata.
    async fn read_key_set(&self) -> Result<Bytes, String> {
        let http = OauthHttp::new(&self.config.extra_roots);
        let url = match &self.config.keys {
            IssuerKeys::File(path) => {
                let read = tokio::fs::read(path).await.map(Bytes::from);
                return read.map_err(|error| format!("{}: {error}", path.display()));
            }
            IssuerKeys::Url(url) => url.clone(),
            IssuerKeys::Discovered => {
                let metadata = IssuerMetadata::discover_openid(&http, &self.config.issuer).await?;
                let url = metadata.endpoint("jwks_uri", &metadata.jwks_uri);
                url.map_err(|cause| format!("{cause}; set `jwksUrl`"))?
            }
        };
        let response = http.get(&url, HeaderMap::new()).await?;
        match response.status() {
            status if status.is_success() => Ok(response.into_body()),
            status => Err(format!("the key set's URL answered {status}")),
        }
    }

    fn has_file(&self) -> bool {
        matches!(self.config.keys, IssuerKeys::File(_))
    }
}

async fn refresh_periodically(issuer: Weak<Issuer>) {
    while let Some(issuer) = issuer.upgrade() {
        issuer.refresh(&mut *issuer.fetches.lock().await).await;
        let pause = if issuer.has_file() {
            FILE_POLL_INTERVAL
        } else if issuer.is_reachable() {
            REFRESH_INTERVAL
        } else {
            RETRY_INTERVAL
        };
        drop(issuer);
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keys_outlast_an_outage_for_a_bounded_time_and_come_back_after_it() {
        const SET: &str = r#"{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "AAAA"}]}"#;
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("keys.json");
        std::fs::write(&file, SET).unwrap();
        let config = crate::auth::claims::tests::config(IssuerKeys::File(file.clone()));
        let issuer = Issuer::start(config).await.unwrap();
        let state = || (issuer.keys().count(), issuer.is_reachable());

        std::fs::write(&file, &SET[..20]).unwrap();
        sleep(MAX_AGE - 2 * FILE_POLL_INTERVAL).await;
        assert_eq!(state(), (1, false));
        sleep(4 * FILE_POLL_INTERVAL).await;
        assert_eq!(state(), (0, false));

        std::fs::write(&file, SET).unwrap();
        sleep(2 * FILE_POLL_INTERVAL).await;
        assert_eq!(state(), (1, true));
    }
}
