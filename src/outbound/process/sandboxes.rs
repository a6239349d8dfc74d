//! What the processes of all servers share: their folders, the gateway's private paths, and the
//! queue for starting.

use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::packages::remove_unconfigured;
use crate::sandbox::{
    GuardedPaths, NamedPaths, Sandbox, SandboxConfig, remove_stale_temp_dirs, resolve_links,
};
use crate::state::digest;

/// How long a start keeps others waiting. One that takes longer is hanging or downloading.
const MAX_HOLD: Duration = Duration::from_secs(1);

/// Lays out the data folder for processes, and makes their sandboxes. It outlasts reloads.
pub struct Sandboxes {
    data_dir: PathBuf,
    guarded: ArcSwap<GuardedPaths>,
    starts: Semaphore,
}

impl Sandboxes {
    pub fn new(config: &Config) -> Arc<Sandboxes> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Arc::new(Sandboxes {
            data_dir: config.data_dir.clone(),
            guarded: ArcSwap::from_pointee(guarded_paths(config)),
            starts: Semaphore::new(cores),
        })
    }

    /// Keeps this configuration's files from the processes that start from now on.
    pub fn protect(&self, config: &Config) {
        self.guarded.store(guarded_paths(config).into());
    }

    /// Whether some server's users can change what is at a path.
    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.guarded.load().is_writable(&resolve_links(path))
    }

    /// Removes, in the background, what no server of this configuration needs.
    pub fn remove_unused(&self, config: &Config) {
        let servers = config.servers.iter();
        let configured: Vec<_> = servers.map(|it| self.packages_dir(&it.name)).collect();
        let data_dir = self.data_dir.clone();
        tokio::task::spawn_blocking(move || {
            remove_stale_temp_dirs(&data_dir);
            if let Err(error) = remove_unconfigured(&data_dir.join("packages"), &configured) {
                tracing::warn!(cause = error.to_string(), "could not remove old packages");
            }
        });
    }

    /// Runs a start when it is its turn. If all went at once, each would be as slow as the last.
    pub async fn queue_start<T>(&self, start: impl Future<Output = T>) -> T {
        let (turn, mut start) = (self.starts.acquire().await, pin!(start));
        if let Ok(started) = tokio::time::timeout(MAX_HOLD, &mut start).await {
            return started;
        }
        drop(turn);
        start.await
    }

    /// The folder that `${userDir}` stands for: `users/<user>/<server>`. A process that only
    /// discovers the listing has no user, and gets `discovery/<server>`.
    pub(super) fn user_dir(&self, user: Option<&str>, server: &str) -> PathBuf {
        let of_user = match user {
            Some(user) => self.data_dir.join("users").join(folder_name(user)),
            None => self.data_dir.join("discovery"),
        };
        of_user.join(folder_name(server))
    }

    pub(super) fn packages_dir(&self, server: &str) -> PathBuf {
        self.data_dir.join("packages").join(folder_name(server))
    }

    /// Makes a sandbox whose home and working folder are in `sandboxes/<owner>/<server>`.
    pub(super) fn create(
        &self,
        config: &SandboxConfig,
        owner: SandboxOwner,
        server: &str,
    ) -> io::Result<Sandbox> {
        let owner = match owner {
            SandboxOwner::User(user) => folder_name(user),
            SandboxOwner::Shared => "shared".into(),
            SandboxOwner::Installer => "install".into(),
        };
        let folder = self.data_dir.join("sandboxes").join(owner);
        let folder = folder.join(folder_name(server));
        Sandbox::new(
            config,
            &self.data_dir,
            folder,
            GuardedPaths::clone(&self.guarded.load()),
        )
    }
}

fn guarded_paths(config: &Config) -> GuardedPaths {
    let running = config.servers.iter().filter(|server| !server.disabled);
    let writable = running.filter_map(|it| it.process()).flat_map(|process| {
        let named = NamedPaths::new(&process.command, &process.args, &process.cwd);
        let written = process.sandbox.iter().flat_map(|it| it.write.clone());
        named.writable().chain(written)
    });
    GuardedPaths::new(&config.private_paths, writable)
}

/// Whose folders a sandbox has.
pub(super) enum SandboxOwner<'a> {
    User(&'a str),
    /// A shared instance, or one that only discovers the listing.
    Shared,
    Installer,
}

/// Makes a folder name that is readable, safe as a path, and distinct for names that differ only in
/// case or punctuation. Users' files are found by it, so it must never change.
fn folder_name(name: &str) -> String {
    let readable = name
        .chars()
        .take(40)
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    format!(
        "{}-{}",
        readable.collect::<String>(),
        hex::encode(&digest([name])[..12])
    )
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[test]
    fn folder_names_are_fixed_and_cannot_escape() {
        assert_eq!(folder_name("local"), "local-9d574ae9171727e9a624135f");
        assert!(folder_name("../x").starts_with("___x-"));
        assert_ne!(folder_name("a.b"), folder_name("a_b"));
    }

    #[tokio::test(start_paused = true)]
    async fn starts_take_turns_and_one_that_hangs_holds_up_the_next_for_a_second() {
        let sandboxes = Sandboxes {
            data_dir: PathBuf::new(),
            guarded: ArcSwap::default(),
            starts: Semaphore::new(1),
        };
        let began = Instant::now();
        let start = async |takes| {
            let start = async { sleep(Duration::from_millis(takes)).await };
            sandboxes.queue_start(start).await;
            began.elapsed().as_millis()
        };
        let ends = tokio::join!(biased; start(200), start(60_000), start(200));
        assert_eq!(ends, (200, 60_200, 1400));
    }
}
