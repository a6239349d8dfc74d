//! The store: expiring values by space and key, in SQLite.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

const FORMAT: i64 = 1;

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

#[derive(Clone, Copy)]
pub enum Space {
    Sessions,
    Listings,
}

impl Space {
    fn name(self) -> &'static str {
        match self {
            Space::Sessions => "sessions",
            Space::Listings => "listings",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it has format {0}, which only a newer Trunkline reads")]
    Newer(i64),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Store {
    pub fn open(path: &Path) -> Result<Store, StoreError> {
        // SQLite would make the file readable by all, and gives its journals the file's mode.
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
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
        database.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL;
             BEGIN IMMEDIATE;
             CREATE TABLE IF NOT EXISTS entries (
                 space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
                 expires INTEGER NOT NULL, PRIMARY KEY (space, key));
             PRAGMA user_version = {FORMAT};
             COMMIT;"
        ))?;
        Ok(Store(Arc::new(Mutex::new(database))))
    }

    pub async fn put(
        &self,
        space: Space,
        key: String,
        value: Vec<u8>,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        self.run(move |database, now| {
            let row = params![space.name(), key, value, now + lifetime.as_secs() as i64];
            database
                .execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
                .map(drop)
        })
        .await
    }

    pub async fn get(&self, space: Space, key: String) -> Result<Option<Vec<u8>>, StoreError> {
        self.run(move |database, now| {
            let query = "SELECT value FROM entries WHERE space = ? AND key = ? AND expires > ?";
            database
                .query_row(query, params![space.name(), key, now], |row| row.get(0))
                .optional()
        })
        .await
    }

    /// Up to `most` entries of a space, those that last longest first.
    pub async fn all(
        &self,
        space: Space,
        most: usize,
    ) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.run(move |database, now| {
            let mut query = database.prepare(
                "SELECT key, value FROM entries WHERE space = ? AND expires > ?
                 ORDER BY expires DESC LIMIT ?",
            )?;
            let filter = params![space.name(), now, most as i64];
            query
                .query_map(filter, |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect()
        })
        .await
    }

    pub async fn remove(&self, space: Space, keys: Vec<String>) -> Result<(), StoreError> {
        self.run(move |database, _| {
            let transaction = database.unchecked_transaction()?;
            for key in keys {
                let statement = "DELETE FROM entries WHERE space = ? AND key = ?";
                transaction
                    .prepare_cached(statement)?
                    .execute(params![space.name(), key])?;
            }
            transaction.commit()
        })
        .await
    }

    pub async fn remove_expired(&self) -> Result<(), StoreError> {
        let statement = "DELETE FROM entries WHERE expires <= ?";
        self.run(move |database, now| database.execute(statement, [now]).map(drop))
            .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&database.lock(), super::now() as i64));
        Ok(done.await.map_err(std::io::Error::other)??)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn values_survive_reopening_until_they_expire() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let store = Store::open(&path).unwrap();
        for (key, seconds) in [("lasting", 60), ("expired", 0)] {
            let lifetime = Duration::from_secs(seconds);
            store
                .put(Space::Sessions, key.into(), vec![7], lifetime)
                .await
                .unwrap();
        }
        drop(store);

        let store = Store::open(&path).unwrap();
        assert_eq!(
            store.all(Space::Sessions, 9).await.unwrap(),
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

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        Connection::open(&path)
            .unwrap()
            .pragma_update(None, "user_version", 2)
            .unwrap();
        assert!(matches!(Store::open(&path), Err(StoreError::Newer(2))));
    }
}
