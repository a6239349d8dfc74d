//! The store of one machine, in a SQLite file.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::backend::{StoreBackend, StoreEntry, ValueSwap};
use super::worker::BlockingWorker;
use super::{Space, StoreError, StoreResult};

const FORMAT: i64 = 1;
/// The condition for the live entries of a space.
const IS_LIVE: &str = "space = ?1 AND expires > unixepoch()";
/// The condition for keys with a prefix. It relies on those keys being ASCII.
const HAS_PREFIX: &str = "key >= ?2 AND key < ?2 || char(127)";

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
    pub async fn entries(&self, space: Space) -> StoreResult<Vec<(String, Vec<u8>, i64)>> {
        let query = format!("SELECT key, value, expires FROM entries WHERE {IS_LIVE}");
        self.query(query, [space.name()]).await
    }

    /// The rows of a query, each as a tuple.
    async fn query<T, P>(&self, query: String, params: P) -> StoreResult<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> + Send + 'static,
        P: Params + Send + 'static,
    {
        let read = move |database: &Connection| -> rusqlite::Result<Vec<T>> {
            let mut query = database.prepare_cached(&query)?;
            query.query_map(params, |row| T::try_from(row))?.collect()
        };
        Ok(self.database.run(read).await??)
    }

    /// Runs a statement with each set of parameters, in one transaction. Returns how many entries
    /// it changed.
    async fn execute<P>(&self, statement: &str, each: Vec<P>) -> StoreResult<usize>
    where
        P: Params + Send + 'static,
    {
        let statement = statement.to_owned();
        let write = move |database: &Connection| {
            let transaction = database.unchecked_transaction()?;
            let execute = |params| transaction.execute(&statement, params);
            let changed = each.into_iter().map(execute).sum::<Result<_, _>>()?;
            transaction.commit().map(|()| changed)
        };
        Ok(self.database.run(write).await??)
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
        let statement = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, unixepoch() + ?)";
        let row = (space.name(), key, value, lifetime.as_secs() as i64);
        self.execute(statement, vec![row]).await.map(drop)
    }

    async fn get(&self, space: Space, key: String) -> StoreResult<Option<Vec<u8>>> {
        let query = format!("SELECT value FROM entries WHERE {IS_LIVE} AND key = ?2");
        let mut rows = self.query(query, (space.name(), key)).await?;
        Ok(rows.pop().map(|(value,)| value))
    }

    async fn insert(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> StoreResult<Vec<u8>> {
        let insert = move |database: &Connection| {
            let (space, seconds) = (space.name(), lifetime.as_secs() as i64);
            let statement = "INSERT INTO entries VALUES (?1, ?2, ?3, unixepoch() + ?4) ON CONFLICT
                DO UPDATE SET value = ?3, expires = excluded.expires WHERE expires <= unixepoch()";
            database.execute(statement, params![space, key, value, seconds])?;
            let query = "SELECT value FROM entries WHERE space = ? AND key = ?";
            let stored = database.query_row(query, (space, key), |row| row.get(0));
            stored.optional().map(|stored| stored.unwrap_or(value))
        };
        Ok(self.database.run(insert).await??)
    }

    async fn replace(
        &self,
        space: Space,
        key: String,
        old: Vec<u8>,
        new: Option<(Vec<u8>, Duration)>,
    ) -> StoreResult<bool> {
        let is_old = format!("{IS_LIVE} AND key = ?2 AND value = ?3");
        let Some((value, lifetime)) = new else {
            let statement = format!("DELETE FROM entries WHERE {is_old}");
            let row = (space.name(), key, old);
            return Ok(self.execute(&statement, vec![row]).await? > 0);
        };
        let statement =
            format!("UPDATE entries SET value = ?4, expires = unixepoch() + ?5 WHERE {is_old}");
        let row = (space.name(), key, old, value, lifetime.as_secs() as i64);
        Ok(self.execute(&statement, vec![row]).await? > 0)
    }

    async fn swap_values(&self, space: Space, swaps: Vec<ValueSwap>) -> StoreResult<()> {
        let statement = "UPDATE entries SET value = ? WHERE space = ? AND key = ? AND value = ?";
        let row = |(key, old, new)| (new, space.name(), key, old);
        let rows = swaps.into_iter().map(row).collect();
        self.execute(statement, rows).await.map(drop)
    }

    async fn list(
        &self,
        space: Space,
        prefix: String,
        limit: usize,
        before: u64,
    ) -> StoreResult<Vec<StoreEntry>> {
        let query = format!(
            "SELECT key, value FROM entries WHERE {IS_LIVE} AND {HAS_PREFIX} AND expires < ?3
             ORDER BY expires DESC LIMIT ?4"
        );
        let before = i64::try_from(before).unwrap_or(i64::MAX);
        let filter = (space.name(), prefix, before, limit as i64);
        self.query(query, filter).await
    }

    async fn count(&self, space: Space, prefix: String) -> StoreResult<usize> {
        let query = format!("SELECT count(*) FROM entries WHERE {IS_LIVE} AND {HAS_PREFIX}");
        let rows: Vec<(u32,)> = self.query(query, (space.name(), prefix)).await?;
        Ok(rows.first().map_or(0, |(count,)| *count as usize))
    }

    async fn remove(&self, space: Space, keys: Vec<String>) -> StoreResult<()> {
        let statement = "DELETE FROM entries WHERE space = ? AND key = ?";
        let rows = keys.into_iter().map(|key| (space.name(), key)).collect();
        self.execute(statement, rows).await.map(drop)
    }

    async fn remove_expired(&self) -> StoreResult<()> {
        let statement = "DELETE FROM entries WHERE expires <= unixepoch()";
        self.execute(statement, vec![()]).await.map(drop)
    }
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
            let level = store.database.run(|database| {
                database.pragma_query_value(None, "synchronous", |row| row.get::<_, i64>(0))
            });
            assert_eq!(level.await.unwrap().unwrap(), 2, "FULL");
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
