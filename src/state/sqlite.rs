//! The store of one machine, in a SQLite file.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::backend::{StoreBackend, StoreEntry, ValueSwap};
use super::worker::BlockingWorker;
use super::{Space, StoreError, StoreResult};

const FORMAT: i64 = 1;
/// The condition for live entries with a key prefix. It relies on those keys being ASCII.
const HAS_PREFIX: &str = "space = ?1 AND key >= ?2 AND key < ?2 || char(127) AND expires > ?3";

/// The store's SQLite backend.
pub struct Sqlite {
    database: BlockingWorker<Connection>,
    /// The folder, under the shared lock that tells other processes of this one.
    _folder: Option<File>,
}

impl Sqlite {
    pub fn open(path: &Path) -> StoreResult<Sqlite> {
        // SQLite would make the file readable by all, and gives its journals the file's mode.
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(0o600).open(path)?;
        let database = Connection::open(path)?;
        database.busy_timeout(Duration::from_secs(5))?;
        let format = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(StoreError::Newer(format));
        }
        // Gateways that start together contend for this switch, which has no busy handler.
        // The mode belongs to the file, so one success serves them all.
        match database.pragma_update(None, "journal_mode", "WAL") {
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {}
            switched => switched?,
        }
        // At a lower level, a commit could return before the log is on the disk.
        database.pragma_update(None, "synchronous", "FULL")?;
        // Opening writes nothing otherwise, and so works on a full disk.
        if format < FORMAT {
            database.execute_batch(&format!(
                "BEGIN IMMEDIATE;
                 CREATE TABLE IF NOT EXISTS entries (
                     space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
                     expires INTEGER NOT NULL, PRIMARY KEY (space, key));
                 PRAGMA user_version = {FORMAT};
                 COMMIT;"
            ))?;
        }
        Ok(Sqlite {
            _folder: free_abandoned_locks(path, &database),
            database: BlockingWorker::new(database),
        })
    }

    /// All live entries of a space, each with its expiry.
    pub async fn entries(&self, space: Space) -> StoreResult<Vec<(String, Vec<u8>, u64)>> {
        self.run(move |database, now| {
            let query = "SELECT key, value, expires FROM entries WHERE space = ? AND expires > ?";
            let read =
                |row: &rusqlite::Row| Ok((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)? as u64));
            let mut query = database.prepare(query)?;
            query.query_map((space.name(), now), read)?.collect()
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<T> {
        let job = move |database: &Connection| work(database, super::now() as i64);
        Ok(self.database.run(job).await??)
    }
}

#[async_trait]
impl StoreBackend for Sqlite {
    async fn put(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<()> {
        self.run(move |database, now| {
            let statement = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)";
            let row = (space.name(), key, value, now + lifetime.as_secs() as i64);
            database.execute(statement, row).map(drop)
        })
        .await
    }

    async fn get(&self, space: Space, key: String) -> StoreResult<Option<Vec<u8>>> {
        self.run(move |database, now| {
            let query = "SELECT value FROM entries WHERE space = ? AND key = ? AND expires > ?";
            value_of(database, query, (space.name(), key, now))
        })
        .await
    }

    async fn insert(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<Vec<u8>> {
        self.run(move |database, now| {
            let (space, expires) = (space.name(), now + lifetime.as_secs() as i64);
            let statement = "INSERT INTO entries VALUES (?1, ?2, ?3, ?4)
                ON CONFLICT DO UPDATE SET value = ?3, expires = ?4 WHERE expires <= ?5";
            database.execute(statement, params![space, key, value, expires, now])?;
            let query = "SELECT value FROM entries WHERE space = ? AND key = ?";
            Ok(value_of(database, query, (space, key))?.unwrap_or(value))
        })
        .await
    }

    async fn replace(
        &self,
        space: Space,
        key: String,
        old: Vec<u8>,
        new: Option<(Vec<u8>, Duration)>,
    ) -> StoreResult<bool> {
        self.run(move |database, now| {
            const IS_OLD: &str = "space = ?1 AND key = ?2 AND value = ?3 AND expires > ?4";
            let changed = match new {
                None => {
                    let statement = format!("DELETE FROM entries WHERE {IS_OLD}");
                    database.execute(&statement, (space.name(), key, old, now))
                }
                Some((value, lifetime)) => {
                    let statement =
                        format!("UPDATE entries SET value = ?5, expires = ?6 WHERE {IS_OLD}");
                    let expires = now + lifetime.as_secs() as i64;
                    database.execute(&statement, (space.name(), key, old, now, value, expires))
                }
            };
            Ok(changed? > 0)
        })
        .await
    }

    async fn swap_values(&self, space: Space, swaps: Vec<ValueSwap>) -> StoreResult<()> {
        self.run(move |database, _| {
            let transaction = database.unchecked_transaction()?;
            let statement =
                "UPDATE entries SET value = ? WHERE space = ? AND key = ? AND value = ?";
            for (key, old, new) in swaps {
                transaction.execute(statement, (new, space.name(), key, old))?;
            }
            transaction.commit()
        })
        .await
    }

    async fn list(
        &self,
        space: Space,
        prefix: String,
        limit: usize,
        before: u64,
    ) -> StoreResult<Vec<StoreEntry>> {
        self.run(move |database, now| {
            let mut query = database.prepare(&format!(
                "SELECT key, value FROM entries WHERE {HAS_PREFIX} AND expires < ?5
                 ORDER BY expires DESC LIMIT ?4"
            ))?;
            let before = i64::try_from(before).unwrap_or(i64::MAX);
            let filter = params![space.name(), prefix, now, limit as i64, before];
            query.query_map(filter, |row| row.try_into())?.collect()
        })
        .await
    }

    async fn count(&self, space: Space, prefix: String) -> StoreResult<usize> {
        self.run(move |database, now| {
            let query = format!("SELECT count(*) FROM entries WHERE {HAS_PREFIX}");
            let count: Option<u32> = value_of(database, &query, (space.name(), prefix, now))?;
            Ok(count.unwrap_or_default() as usize)
        })
        .await
    }

    async fn remove(&self, space: Space, keys: Vec<String>) -> StoreResult<()> {
        self.run(move |database, _| {
            let transaction = database.unchecked_transaction()?;
            let statement = "DELETE FROM entries WHERE space = ? AND key = ?";
            for key in keys {
                transaction.execute(statement, (space.name(), key))?;
            }
            transaction.commit()
        })
        .await
    }

    async fn remove_expired(&self) -> StoreResult<()> {
        let statement = "DELETE FROM entries WHERE expires <= ?";
        self.run(move |database, now| database.execute(statement, [now]).map(drop))
            .await
    }
}

/// The first column of the first row of a query, if it has a row.
fn value_of<T: FromSql>(
    database: &Connection,
    query: &str,
    filter: impl Params,
) -> rusqlite::Result<Option<T>> {
    let mut query = database.prepare_cached(query)?;
    query.query_row(filter, |row| row.get(0)).optional()
}

/// Removes the locks that a killed process left, if no other process has the store open, and takes
/// a shared lock on the folder. If any of this fails, those locks expire instead.
fn free_abandoned_locks(path: &Path, database: &Connection) -> Option<File> {
    // Lock the folder and not the database, since closing a file releases SQLite's own locks on it.
    let folder = File::open(path.parent()?).ok()?;
    if folder.try_lock().is_ok() {
        let _ = database.execute("DELETE FROM entries WHERE space = ?", [Space::Locks.name()]);
    }
    folder.lock_shared().ok().map(|()| folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn values_survive_reopening_until_they_expire() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let store = Sqlite::open(&path).unwrap();
        for (key, seconds) in [("lasting", 60), ("expired", 0)] {
            let lifetime = Duration::from_secs(seconds);
            store
                .put(Space::Sessions, key.into(), vec![7], lifetime)
                .await
                .unwrap();
        }
        drop(store);

        let store = Sqlite::open(&path).unwrap();
        assert_eq!(
            store
                .list(Space::Sessions, String::new(), 9, u64::MAX)
                .await
                .unwrap(),
            [("lasting".into(), vec![7])]
        );
        assert_eq!(
            store.get(Space::Sessions, "expired".into()).await.unwrap(),
            None
        );
        assert_eq!(
            store.get(Space::Listings, "lasting".into()).await.unwrap(),
            None
        );
    }

    #[tokio::test]
    async fn locks_end_only_when_nobody_else_has_the_store_open() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Sqlite::open(&folder.path().join("state.db")).unwrap();
        let locks = async |store: Sqlite| store.count(Space::Locks, String::new()).await.unwrap();
        let first = open();
        let lock = first.put(Space::Locks, "a".into(), vec![7], Duration::from_secs(60));
        lock.await.unwrap();
        assert_eq!(locks(open()).await, 1);
        drop(first);
        assert_eq!(locks(open()).await, 0);
    }

    #[tokio::test]
    async fn every_opening_syncs_each_commit() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            let store = Sqlite::open(&folder.path().join("state.db")).unwrap();
            let level = store.run(|database, _| {
                database.pragma_query_value(None, "synchronous", |row| row.get::<_, i64>(0))
            });
            assert_eq!(level.await.unwrap(), 2, "FULL");
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        Connection::open(&path)
            .unwrap()
            .pragma_update(None, "user_version", 2)
            .unwrap();
        assert!(matches!(Sqlite::open(&path), Err(StoreError::Newer(2))));
    }
}
