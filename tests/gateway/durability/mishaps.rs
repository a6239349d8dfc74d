//! A `kill -9` at a moment of chance, and a disk that is really full.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;

use crate::harness::*;

/// How often a test kills its gateway.
pub const KILLS: usize = 6;
pub const STORE_FAILED: &str = "store has failed";
const IN_NAMESPACE: &str = "TRUNKLINE_TEST_IN_NAMESPACE";

impl Gateway {
    pub fn kill(self) -> Setup {
        self.setup.clone()
    }

    /// Has `writers` repeat `write` side by side, and kills the gateway among their writes, a
    /// random while after each has finished one. `write` is told whose turn it is.
    pub async fn kill_during(self, writers: usize, write: impl AsyncFn(usize)) -> Setup {
        let under_way = Cell::new(0);
        let mut writing = pin!(join_all((0..writers).map(async |writer| {
            write(writer).await;
            under_way.set(under_way.get() + 1);
            loop {
                write(writer).await;
            }
        })));
        let moment = async {
            until("the first writes", async || under_way.get() == writers).await;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
        };
        tokio::select! {
            _ = &mut writing => unreachable!(),
            () = moment => self.kill(),
        }
    }
}

/// A small tmpfs for a gateway's data folder.
pub struct Disk(PathBuf);

impl Disk {
    /// Runs the test in a process with mounts of its own, where `test` may call [`Disk::under`].
    pub async fn apart(test: impl AsyncFnOnce()) {
        if std::env::var_os(IN_NAMESPACE).is_some() {
            return test().await;
        }
        let name = std::thread::current().name().unwrap().to_owned();
        let folder = tempfile::tempdir().unwrap();
        let ran = Command::new("unshare")
            .args(["--map-root-user", "--mount"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", &name])
            .env(IN_NAMESPACE, "1")
            .env("TMPDIR", folder.path())
            .output()
            .expect("these tests need `unshare` of util-linux");
        let printed = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        assert!(printed.contains("ok. 1 passed"), "{printed}");
    }

    pub fn under(setup: &Setup) -> Disk {
        assert!(std::env::var_os(IN_NAMESPACE).is_some());
        let folder = setup.path("data");
        fs::create_dir(&folder).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs"]);
        assert!(mount.arg(&folder).status().unwrap().success());
        Disk(folder)
    }

    pub fn fill(&self) {
        self.fill_but_for(0);
    }

    pub fn fill_but_for(&self, pages: u64) {
        let mut options = File::options();
        let path = self.0.join("filler");
        let mut filler = options.append(true).create(true).open(path).unwrap();
        let mut failures = std::iter::repeat_with(|| filler.write_all(&[1; 4096]).err()).flatten();
        assert_eq!(failures.next().unwrap().kind(), ErrorKind::StorageFull);
        let size = filler.metadata().unwrap().len();
        filler.set_len(size - pages * 4096).unwrap();
    }

    /// As when something else takes the reserve's room the moment that it is given up.
    pub fn fill_with_reserve(&self) {
        fs::remove_file(self.0.join("state.reserve")).unwrap();
        self.fill();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}
