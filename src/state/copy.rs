//! Copying a SQLite store into Redis.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::backend::StoreBackend;
use super::sqlite::Sqlite;
use super::{Space, Store, StoreResult, Vault, now};

/// The key that records in Redis that a copy has finished.
const MARK: (Space, &str) = (Space::Locks, "copied");

/// The counts for one space after a copy.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopiedSpace {
    pub kind: &'static str,
    pub copied: usize,
    /// Keys that Redis already had, and whose values were left as they were.
    pub already_there: usize,
    /// Values that none of the secrets opens. They are copied as they are.
    pub unreadable: usize,
}

impl Vault {
    pub async fn has_copy(&self) -> StoreResult<bool> {
        Ok(self.store.get(MARK.0, MARK.1.into()).await?.is_some())
    }

    /// Copies the lasting spaces, each entry with its remaining lifetime. Sealed values are
    /// resealed with this vault's newest secret.
    pub async fn copy_from(&self, database: &Path) -> StoreResult<Vec<CopiedSpace>> {
        let (from, to) = (Sqlite::open(database)?, self.store.require_redis()?);
        let (mut reports, is_first) = (Vec::new(), !self.has_copy().await?);
        for &space in Space::LASTING {
            let mut report = CopiedSpace {
                kind: space.name(),
                ..CopiedSpace::default()
            };
            for (key, mut value, expires) in from.entries(space).await? {
                if Space::SEALED.contains(&space) {
                    match self.resealed(space, &key, &value) {
                        Some(sealed) => value = sealed,
                        None => report.unreadable += 1,
                    }
                }
                let left = Duration::from_secs((expires as u64).saturating_sub(now()));
                match to.put_if_absent(space, &key, &value, left).await? {
                    // Overwrite pins: a replica that started before the copy pinned whatever was
                    // listed then.
                    Some(_) if space == Space::Pins && is_first => {
                        to.put(space, key, value, left).await?;
                        report.copied += 1;
                    }
                    Some(_) => report.already_there += 1,
                    None => report.copied += 1,
                }
            }
            reports.push(report);
        }
        let mark = to.put(MARK.0, MARK.1.into(), Vec::new(), Store::FOREVER);
        mark.await?;
        Ok(reports)
    }
}
