//! An instance's recent crashes, and whose calls caused them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::identity::User;
use crate::outbound::error::UpstreamError;

/// How many crashes are allowed within `CRASH_WINDOW`, to an instance or to one user of it.
pub const CRASH_BUDGET: usize = 5;
pub const CRASH_WINDOW: Duration = Duration::from_secs(60);

/// The crashes of the last `CRASH_WINDOW`. Those of a shared process count against the user whose
/// calls caused them, so that the process goes on serving the others.
#[derive(Default)]
pub struct Crashes {
    /// Whether any crash has suspects to check. Until then, calls take no lock here.
    is_watching: AtomicBool,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    crashes: VecDeque<Crash>,
    /// Who sent the latest call since the last crash.
    last_caller: Option<User>,
}

struct Crash {
    link: u64,
    at: Instant,
    /// The users who had a call running.
    running: Vec<User>,
    last_caller: Option<User>,
}

impl Crashes {
    /// Notes that a link has closed. Returns whether the instance has spent its own budget, which
    /// the crashes that follow a call to a shared process leave alone.
    pub fn record(&self, link: u64, is_shared_process: bool) -> bool {
        let mut history = self.history.lock();
        self.is_watching.store(is_shared_process, Ordering::Relaxed);
        history.crash_of(link).last_caller = history.last_caller.take();
        let own = (history.crashes.iter()).filter(|crash| crash.last_caller.is_none());
        own.count() >= CRASH_BUDGET
    }

    /// Notes that the user had a call running when a link closed.
    pub fn record_running(&self, link: u64, user: &User) {
        let mut history = self.history.lock();
        let running = &mut history.crash_of(link).running;
        if !running.contains(user) {
            running.push(user.clone());
        }
    }

    /// Lets a user's call be sent, unless that user has spent their budget.
    #[inline]
    pub fn admit(&self, user: &User) -> Result<(), UpstreamError> {
        if !self.is_watching.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut history = self.history.lock();
        history.expire();
        if history.crashes.is_empty() {
            self.is_watching.store(false, Ordering::Relaxed);
            history.last_caller = None;
        } else if history.blames(user) {
            let window = CRASH_WINDOW.as_secs();
            return Err(UpstreamError::not_sent(format!(
                "your calls have ended its shared process {CRASH_BUDGET} times within {window}s; try again later"
            )));
        } else {
            history.last_caller = Some(user.clone());
        }
        Ok(())
    }

    pub fn clear(&self) {
        *self.history.lock() = History::default();
    }
}

impl History {
    fn expire(&mut self) {
        self.crashes.retain(|one| one.at.elapsed() < CRASH_WINDOW);
    }

    /// The crash of a link. Its calls and its supervisor report it in any order.
    fn crash_of(&mut self, link: u64) -> &mut Crash {
        self.expire();
        let known = self.crashes.iter().position(|crash| crash.link == link);
        let index = known.unwrap_or_else(|| {
            self.crashes.push_back(Crash {
                link,
                at: Instant::now(),
                running: Vec::new(),
                last_caller: None,
            });
            self.crashes.len() - 1
        });
        &mut self.crashes[index]
    }

    /// Whether the user has spent their budget. Each crash counts against one user: the suspect of
    /// the most crashes. So a bystander is cleared by the first crash that happens without them.
    fn blames(&self, user: &User) -> bool {
        let mut crashes = Vec::from_iter(&self.crashes);
        loop {
            let evidence = |suspect: &User| {
                let own = crashes.iter().filter(|it| it.suspects().contains(suspect));
                let called_last = |it: &&&Crash| it.last_caller.as_ref() == Some(suspect);
                (own.clone().count(), own.filter(called_last).count())
            };
            if evidence(user).0 < CRASH_BUDGET {
                return false;
            }
            let suspects = crashes.iter().flat_map(|crash| crash.suspects());
            match suspects.max_by_key(|suspect| evidence(suspect)) {
                Some(other) if other != user => crashes.retain(|it| !it.suspects().contains(other)),
                _ => return true,
            }
        }
    }
}

impl Crash {
    /// The users who had a call running, or else the last caller, whose call may have been answered
    /// or cancelled just before.
    fn suspects(&self) -> &[User] {
        if self.running.is_empty() {
            self.last_caller.as_slice()
        } else {
            &self.running
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has `caller` make the last call before a crash. Returns whether the instance must rest.
    fn crash(crashes: &Crashes, caller: &str, running: &[&str]) -> bool {
        let link = fastrand::u64(..);
        crashes.admit(&caller.into()).unwrap();
        for user in running {
            crashes.record_running(link, &(*user).into());
        }
        crashes.record(link, true)
    }

    fn admitted(crashes: &Crashes) -> [bool; 2] {
        ["culprit", "bystander"].map(|user| crashes.admit(&user.into()).is_ok())
    }

    #[tokio::test(start_paused = true)]
    async fn a_bystander_whose_calls_ran_at_every_crash_is_admitted() {
        let crashes = Crashes::default();
        for _ in 0..CRASH_BUDGET {
            assert!(!crash(&crashes, "culprit", &["culprit", "bystander"]));
        }
        assert_eq!(admitted(&crashes), [false, true]);
        tokio::time::advance(CRASH_WINDOW).await;
        assert_eq!(admitted(&crashes), [true, true]);
    }

    #[test]
    fn a_bystander_is_cleared_by_a_crash_without_them() {
        let crashes = Crashes::default();
        for _ in 0..CRASH_BUDGET {
            crash(&crashes, "bystander", &["culprit", "bystander"]);
        }
        crash(&crashes, "culprit", &["culprit"]);
        assert_eq!(admitted(&crashes), [false, true]);
    }

    #[test]
    fn a_crash_after_an_answer_counts_against_the_last_caller() {
        let crashes = Crashes::default();
        for _ in 0..=CRASH_BUDGET {
            assert!(!crash(&crashes, "culprit", &[]));
        }
        assert_eq!(admitted(&crashes), [false, true]);
    }

    #[test]
    fn crashes_that_follow_no_call_count_against_the_instance() {
        let crashes = Crashes::default();
        let must_rest = [1, 2, 3, 4, 5].map(|link| crashes.record(link, true));
        assert_eq!(must_rest, [false, false, false, false, true]);
    }
}
