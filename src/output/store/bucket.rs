//! The S3 backend: the client's settings, and multipart uploads.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::multipart::MultipartStore;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientOptions, Error, MultipartId, ObjectStore, ObjectStoreExt, PutPayload, Result, RetryConfig,
};
use secrecy::ExposeSecret;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::backend::ignore_not_found;
use super::{ABANDONED_AFTER, OBJECTS, ObjectKey, UNFINISHED};
use crate::config::BucketConfig;
use crate::telemetry::Mask;

/// The size of an upload's parts, which is S3's minimum for any but the last.
const PART: u64 = 5 << 20;
/// What all uploads together hold in memory: three parts, and small objects beside them.
const MAX_IN_FLIGHT: usize = 16 << 20;
/// The size of the buffers that a part is read into. The allocator reuses these, whereas it would
/// keep whole parts for each thread.
const PIECE: u64 = 64 << 10;

// A model is waiting, so these are far shorter than the library's three minutes of retries.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_FOR: Duration = Duration::from_secs(3);
const MAX_RETRIES: usize = 3;
/// Bounds the download of a whole object.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Bucket {
    pub objects: Arc<PrefixStore<AmazonS3>>,
    memory: Arc<Semaphore>,
}

pub fn mask(config: &BucketConfig) -> Mask {
    use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, Token};
    let settings = config.settings.iter().cloned();
    let keys = settings.filter(|(key, _)| matches!(key, AccessKeyId | SecretAccessKey | Token));
    Mask::new(&Vec::from_iter(keys.map(|(_, value)| value)))
}

impl Bucket {
    pub fn open(config: &BucketConfig) -> Result<Bucket> {
        use AmazonS3ConfigKey::{AccessKeyId, Endpoint, S3Endpoint};
        let setting = |wanted| config.settings.iter().find(|(key, _)| *key == wanted);
        let endpoint = setting(S3Endpoint).or(setting(Endpoint));
        let is_plain = endpoint.is_some_and(|(_, url)| url.expose_secret().starts_with("http://"));
        let options = ClientOptions::new()
            .with_allow_http(is_plain)
            // Without TLS, it must also work on a machine that has no root certificates.
            .with_no_system_certificates(is_plain && setting(AccessKeyId).is_some())
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_read_timeout(SILENCE_TIMEOUT)
            .with_timeout(REQUEST_TIMEOUT);
        let retry = RetryConfig {
            max_retries: MAX_RETRIES,
            retry_timeout: RETRY_FOR,
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options)
            .with_retry(retry);
        for (key, value) in &config.settings {
            builder = builder.with_config(*key, value.expose_secret());
        }
        let client = builder.with_bucket_name(&config.name).build()?;
        Ok(Bucket {
            objects: Arc::new(PrefixStore::new(client, config.prefix.clone())),
            memory: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
        })
    }

    /// Uploads `file`, which is read on the caller's thread.
    pub async fn upload(&self, key: ObjectKey, file: &File) -> Result<()> {
        let (path, size) = (key.under(OBJECTS), file.metadata().map_err(local)?.len());
        if size <= PART {
            let (payload, _permit) = self.load(file, 0..size).await?;
            return self.objects.put(&path, payload).await.map(drop);
        }
        let upload = self.objects.create_multipart(&path).await?;
        let send_parts = async {
            // The library cannot list open uploads, so a marker tells the sweep of this one.
            let (objects, mut parts) = (&self.objects, Vec::new());
            objects
                .put(&key.under(UNFINISHED), upload.clone().into())
                .await?;
            for (index, range) in divide(0..size, PART).enumerate() {
                let (payload, _permit) = self.load(file, range).await?;
                parts.push(objects.put_part(&path, &upload, index, payload).await?);
            }
            objects.complete_multipart(&path, &upload, parts).await
        };
        let outcome = send_parts.await.map(drop);
        let (bucket, has_failed) = (self.clone(), outcome.is_err());
        // The caller need not wait. Whatever fails here, a sweep does again.
        tokio::spawn(async move {
            if has_failed {
                bucket.abort(key, &upload).await
            } else {
                bucket.objects.delete(&key.under(UNFINISHED)).await
            }
        });
        outcome
    }

    /// Aborts old multipart uploads. It continues after an error, and returns the first.
    pub async fn abort_abandoned(&self) -> Result<()> {
        let (mut outcome, mut markers) = (Ok(()), self.objects.list(Some(&UNFINISHED.into())));
        while let Some(marker) = markers.try_next().await? {
            let key = ObjectKey::parse(UNFINISHED, &marker.location);
            if let Some(key) = key.filter(|key| key.id.age() > ABANDONED_AFTER) {
                let aborted = async {
                    let upload = self.objects.get(&marker.location).await?.bytes().await?;
                    self.abort(key, &String::from_utf8_lossy(&upload).into())
                        .await
                };
                outcome = outcome.and(ignore_not_found(aborted.await));
            }
        }
        outcome
    }

    async fn abort(&self, key: ObjectKey, upload: &MultipartId) -> Result<()> {
        let path = key.under(OBJECTS);
        ignore_not_found(self.objects.abort_multipart(&path, upload).await)?;
        self.objects.delete(&key.under(UNFINISHED)).await
    }

    /// Reads `range`, which is at most one part, once the memory budget allows it.
    async fn load(
        &self,
        file: &File,
        range: Range<u64>,
    ) -> Result<(PutPayload, SemaphorePermit<'_>)> {
        let permit = self.memory.acquire_many((range.end - range.start) as u32);
        let permit = permit.await.map_err(local)?;
        let pieces = divide(range, PIECE).map(|piece| {
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            file.read_exact_at(&mut bytes, piece.start).map_err(local)?;
            Ok(Bytes::from(bytes))
        });
        Ok((pieces.collect::<Result<_>>()?, permit))
    }
}

fn divide(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = range.clone().step_by(step as usize);
    starts.map(move |start| start..range.end.min(start + step))
}

fn local(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic {
        store: "staging",
        source: error.into(),
    }
}
