//! The error of every use of the store.

pub type StoreResult<T> = Result<T, StoreError>;

/// Why the store could not be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it has format {0}, which only a newer Trunkline reads")]
    Newer(i64),
    /// Redis cannot be reached for now. A write that fails this way may still have been made.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    /// The store is set up in a way that cannot work, so retrying will not help.
    #[error("{0}")]
    Misconfigured(String),
    #[error("Redis refused: {0}")]
    Refused(String),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        // SQLite calls this a mere I/O error.
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => StoreError::Io(std::io::Error::other(
                "its index cannot grow, most likely because the disk is full",
            )),
            _ => StoreError::Sqlite(error),
        }
    }
}

impl StoreError {
    pub fn is_unavailable(&self) -> bool {
        matches!(self, StoreError::Unavailable(_))
    }

    /// Logs the error. An outage is logged at debug level, since the connection has already
    /// reported it once.
    pub fn log(&self, what: &str) {
        if self.is_unavailable() {
            tracing::debug!(cause = self.to_string(), "{what}")
        } else {
            tracing::error!(cause = self.to_string(), "{what}")
        }
    }
}
