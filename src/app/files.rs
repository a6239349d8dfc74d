//! Watches the configuration's files, and loads them when they change.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::config::{self, ApiKey, Config, ConfigError, FileStamp, Loaded, Sources};

/// How often the files are checked. Polling works on every file system and through every link,
/// which notifications do not. A change is loaded once two polls in a row agree.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long loading may take. A file may be a pipe that nobody writes to.
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The configuration's files, and their stamps at three moments.
pub struct ConfigFiles {
    sources: Sources,
    /// The stamps from the last load, whether or not it succeeded.
    read: Vec<FileStamp>,
    /// The stamps from which the active configuration was loaded.
    active: Vec<FileStamp>,
    /// The stamps from the last poll.
    seen: Vec<FileStamp>,
    /// The API keys that the last reload found, even if it failed.
    keys: Option<Vec<ApiKey>>,
}

impl ConfigFiles {
    pub fn load(sources: Sources) -> Result<(Config, ConfigFiles), ConfigError> {
        let Loaded { config, stamps, .. } = config::load_stamped(&sources);
        let files = ConfigFiles {
            sources,
            active: stamps.clone(),
            seen: stamps.clone(),
            read: stamps,
            keys: None,
        };
        Ok((config?, files))
    }

    pub(super) fn sources(&self) -> &Sources {
        &self.sources
    }

    /// Returns when a file has changed and is no longer being written.
    pub(super) async fn until_changed(&mut self) {
        loop {
            sleep(POLL_INTERVAL).await;
            let now = restamp(&self.read).await;
            let before = std::mem::replace(&mut self.seen, now);
            if self.seen == before && self.seen != self.read {
                return;
            }
        }
    }

    /// Loads the files again. Returns `None` if one was being written meanwhile; `until_changed`
    /// reports it later.
    pub(super) async fn reload(&mut self, is_requested: bool) -> Option<Result<Config, String>> {
        let sources = self.sources.clone();
        let loading = spawn_blocking(move || config::load_stamped(&sources));
        let Ok(Ok(loaded)) = timeout(LOAD_TIMEOUT, loading).await else {
            (self.read, self.keys) = (self.seen.clone(), None);
            let cause = format!("the files could not be read within {LOAD_TIMEOUT:?}");
            return Some(Err(cause));
        };
        let now = restamp(&loaded.stamps).await;
        let is_stable = self.seen.iter().all(|seen| {
            let mut same_file = now.iter().filter(|now| now.path == seen.path);
            same_file.all(|now| now == seen)
        });
        if now != loaded.stamps || !(is_requested || is_stable) {
            return None;
        }
        (self.read, self.seen, self.keys) = (loaded.stamps, now, loaded.keys);
        Some(loaded.config.map_err(|errors| errors.to_string()))
    }

    /// A file that was empty at the last load, but not in the active configuration.
    pub(super) fn emptied(&self) -> Option<&FileStamp> {
        let had_content = |file: &&FileStamp| {
            let mut before = self.active.iter();
            before.any(|before| before.path == file.path && !before.is_empty())
        };
        let mut empty = self.read.iter().filter(|file| file.is_empty());
        empty.find(had_content)
    }

    /// The API keys that the files now have. Returns `None` if they could not be read, or if a `-c`
    /// file has become empty.
    pub(super) fn keys(&self) -> Option<&[ApiKey]> {
        let is_named = |file: &FileStamp| self.sources.files.contains(&file.path);
        let keys = self.keys.as_deref();
        keys.filter(|_| !self.emptied().is_some_and(is_named))
    }

    /// Whether the last load found each `-c` file as it was for the active configuration.
    pub(super) fn are_named_files_unchanged(&self) -> bool {
        let paths = &self.sources.files;
        let mut named = self.read.iter().filter(|file| paths.contains(&file.path));
        named.all(|file| self.active.contains(file))
    }

    pub(super) fn mark_active(&mut self) {
        self.active = self.read.clone();
    }
}

async fn restamp(stamps: &[FileStamp]) -> Vec<FileStamp> {
    let paths: Vec<_> = stamps.iter().map(|stamp| stamp.path.clone()).collect();
    let stamped = spawn_blocking(move || paths.iter().map(|path| FileStamp::of(path)).collect());
    stamped.await.unwrap_or_else(|_| stamps.to_vec())
}
