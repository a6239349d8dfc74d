//! Deleting the stored pins and listings of servers that have been removed.
//!
//! Several configurations may share a store, and one may not run for months. So nothing is deleted
//! for being unused. Each configuration records what it wants, and an entry is deleted only some
//! time after the last configuration that wanted it was seen without it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::state::{Space, Store, StoreResult, digest};

/// So long that removing a server and adding it again does not reset its pins.
const KEEP_PINS_SECONDS: u64 = 30 * 24 * 3600;
/// Long enough for a replica that has yet to reload to say that it still wants the listing.
const KEEP_LISTINGS_SECONDS: u64 = 15 * 60;

/// The keys of the records that a configuration's servers use, disabled ones included.
pub struct WantedRecords {
    pub pins: BTreeSet<String>,
    pub listings: BTreeSet<String>,
}

/// One configuration's part in deciding what the store keeps.
pub struct Retention {
    store: Store,
    key: String,
}

/// What is stored for a configuration.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ConfigRecord {
    pins: Deadlines,
    listings: Deadlines,
}

/// The Unix time until which each key is kept, or `None` while it is wanted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Deadlines(BTreeMap<String, Option<u64>>);

impl Retention {
    /// A configuration is known by the paths of its files, which replicas have in common. Links are
    /// not followed, since Kubernetes changes their targets with each update.
    pub fn new(store: Store, files: &[PathBuf]) -> io::Result<Retention> {
        let paths: Vec<_> = files.iter().map(std::path::absolute).try_collect()?;
        let paths = paths.iter().map(|path| path.as_os_str().as_encoded_bytes());
        let key = hex::encode(digest(paths));
        Ok(Retention { store, key })
    }

    /// Records what the configuration wants at the Unix time `now`, and deletes what it removed
    /// long enough ago, unless another configuration keeps that.
    pub async fn sweep(&self, wanted: &WantedRecords, now: u64) -> StoreResult<()> {
        let record_wanted = |record: &mut ConfigRecord| {
            record.pins.update(&wanted.pins, now + KEEP_PINS_SECONDS);
            (record.listings).update(&wanted.listings, now + KEEP_LISTINGS_SECONDS);
        };
        let own = self.update(record_wanted).await?;
        let (mut pins, mut listings) = (own.pins.due(now), own.listings.due(now));
        if pins.is_empty() && listings.is_empty() {
            return Ok(());
        }
        let all = (self.store).all(Space::Configurations, String::new(), usize::MAX);
        for (_, stored) in all.await? {
            let record = read(&stored)?;
            pins.retain(|key| !record.pins.keeps(key, now));
            listings.retain(|key| !record.listings.keeps(key, now));
        }
        self.store.remove(Space::Pins, pins).await?;
        self.store.remove(Space::Listings, listings).await?;
        let forget_due = |record: &mut ConfigRecord| {
            record.pins.forget_due(now);
            record.listings.forget_due(now);
        };
        self.update(forget_due).await.map(drop)
    }

    /// Changes this configuration's record, and writes it only if it then differs.
    async fn update(&self, change: impl Fn(&mut ConfigRecord)) -> StoreResult<ConfigRecord> {
        let apply = |stored: Option<&[u8]>| {
            let before = stored.map(read).transpose()?.unwrap_or_default();
            let mut record = before.clone();
            change(&mut record);
            let new = (record != before).then(|| serde_json::to_vec(&record));
            Ok((new.transpose().map_err(io::Error::from)?, record))
        };
        (self.store)
            .update(Space::Configurations, &self.key, Store::FOREVER, apply)
            .await
    }
}

impl Deadlines {
    /// Gives `deadline` to the keys that are no longer wanted, unless they have one.
    fn update(&mut self, wanted: &BTreeSet<String>, deadline: u64) {
        for until in self.0.values_mut() {
            until.get_or_insert(deadline);
        }
        self.0.extend(wanted.iter().map(|key| (key.clone(), None)));
    }

    fn keeps(&self, key: &str, now: u64) -> bool {
        self.0.get(key).is_some_and(|until| !is_due(*until, now))
    }

    fn due(&self, now: u64) -> Vec<String> {
        let due = self.0.iter().filter(|(_, until)| is_due(**until, now));
        due.map(|(key, _)| key.clone()).collect()
    }

    fn forget_due(&mut self, now: u64) {
        self.0.retain(|_, until| !is_due(*until, now));
    }
}

fn is_due(until: Option<u64>, now: u64) -> bool {
    until.is_some_and(|until| until <= now)
}

fn read(stored: &[u8]) -> StoreResult<ConfigRecord> {
    Ok(serde_json::from_slice(stored).map_err(io::Error::from)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 3600;

    /// Runs each step, which is a configuration's file, whether it has the server, and the time.
    /// Returns whether the server's pins and its listing are left.
    async fn left_after(steps: &[(&str, bool, u64)]) -> [bool; 2] {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("state.db")).unwrap();
        for space in [Space::Pins, Space::Listings] {
            let stored = store.put(space, "db".into(), vec![7], Store::FOREVER);
            stored.await.unwrap();
        }
        for &(file, has_server, now) in steps {
            let pins = BTreeSet::from_iter(has_server.then(|| "db".to_owned()));
            let listings = pins.clone();
            let retention = Retention::new(store.clone(), &[file.into()]).unwrap();
            let wanted = WantedRecords { pins, listings };
            retention.sweep(&wanted, now).await.unwrap();
        }
        let has = async |space| store.get(space, "db".into()).await.unwrap().is_some();
        [has(Space::Pins).await, has(Space::Listings).await]
    }

    #[tokio::test]
    async fn listings_go_soon_after_a_removal_and_pins_after_30_days() {
        let after = async |seconds| {
            let removed = 90 * DAY;
            let later = removed + seconds;
            left_after(&[("a", true, 0), ("a", false, removed), ("a", false, later)]).await
        };
        assert_eq!(after(60).await, [true, true]);
        assert_eq!(after(15 * 60).await, [true, false]);
        assert_eq!(after(30 * DAY - 1).await, [true, false]);
        assert_eq!(after(30 * DAY).await, [false, false]);
    }

    #[tokio::test]
    async fn what_is_still_wanted_stays() {
        let (added, removed, later) = (("a", true, 0), ("a", false, 1), ("a", false, 90 * DAY));
        let added_again = [added, removed, ("a", true, 90 * DAY)];
        let kept_by_another = [("b", true, 0), added, removed, later];
        let kept_by_a_replica = [added, removed, ("a", true, 90 * DAY - 60), later];
        let never_recorded = [removed, later];
        for steps in [
            &added_again[..],
            &kept_by_another,
            &kept_by_a_replica,
            &never_recorded,
        ] {
            assert_eq!(left_after(steps).await, [true, true], "{steps:?}");
        }
    }
}
