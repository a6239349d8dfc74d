//! Runs users' blocking work on a bounded number of threads, of which each user has a share.
//!
//! Work that does not fit waits, since its call is counted already and a burst is no fault. Users
//! take turns, so nobody waits behind another's backlog.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinError;

use super::{Budget, Reservation};

/// A bounded part of the runtime's blocking threads. The rest stay free for name lookups and the
/// store.
pub struct BlockingPool {
    threads: Budget,
    /// The users who have work waiting, in the order of their turns.
    waiting: Mutex<VecDeque<UserQueue>>,
}

struct UserQueue {
    user: Arc<str>,
    waiters: VecDeque<oneshot::Sender<ThreadPermit>>,
}

/// The right to one thread, which passes to the next user when this is dropped.
struct ThreadPermit {
    pool: &'static BlockingPool,
    reservation: Option<Reservation>,
}

impl BlockingPool {
    pub const fn new(threads: u64) -> BlockingPool {
        BlockingPool {
            threads: Budget::new(threads),
            waiting: Mutex::new(VecDeque::new()),
        }
    }

    /// Runs `work` in the user's turn. If the caller is cancelled first, it never starts. Once it has
    /// started, it counts toward the user's share until it ends.
    pub async fn run<T: Send + 'static>(
        &'static self,
        user: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let permit = self.acquire(user).await;
        tokio::task::spawn_blocking(move || (work(), permit).0).await
    }

    fn acquire(&'static self, user: &str) -> oneshot::Receiver<ThreadPermit> {
        let (waiter, permit) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        match waiting.iter_mut().find(|queue| *queue.user == *user) {
            Some(queue) => queue.waiters.push_back(waiter),
            None => waiting.push_back(UserQueue {
                user: user.into(),
                waiters: [waiter].into(),
            }),
        }
        drop(waiting);
        self.grant_permits();
        permit
    }

    fn grant_permits(&'static self) {
        // Sent outside the lock, since a permit that nobody receives is dropped.
        while let Some((waiter, permit)) = self.next_turn() {
            let _ = waiter.send(permit);
        }
    }

    /// Takes the oldest waiter of the first user whose share has room, and moves that user to the back.
    fn next_turn(&'static self) -> Option<(oneshot::Sender<ThreadPermit>, ThreadPermit)> {
        let mut waiting = self.waiting.lock();
        waiting.retain_mut(|queue| {
            queue.waiters.retain(|waiter| !waiter.is_closed());
            !queue.waiters.is_empty()
        });
        let (index, reservation) = waiting.iter().enumerate().find_map(|(index, queue)| {
            Some((index, self.threads.try_reserve(Some(&queue.user), 1)?))
        })?;
        let mut queue = waiting.remove(index)?;
        let waiter = queue.waiters.pop_front()?;
        waiting.push_back(queue);
        let permit = ThreadPermit {
            pool: self,
            reservation: Some(reservation),
        };
        Some((waiter, permit))
    }
}

impl Drop for ThreadPermit {
    fn drop(&mut self) {
        self.reservation = None;
        self.pool.grant_permits();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_takes_one_share_and_another_user_does_not_wait() {
        static POOL: BlockingPool = BlockingPool::new(8);
        let backlog = Vec::from_iter((0..100).map(|_| POOL.acquire("flooder")));
        assert_eq!(POOL.threads.held(), 5);
        assert!(POOL.acquire("other").try_recv().is_ok());
        drop(backlog);
        assert_eq!((POOL.threads.held(), POOL.waiting.lock().len()), (0, 0));
    }

    #[test]
    fn users_take_turns_when_every_thread_is_taken() {
        static POOL: BlockingPool = BlockingPool::new(2);
        let running = POOL.acquire("flooder").try_recv().unwrap();
        let [mut second, mut third] = [(); 2].map(|()| POOL.acquire("flooder"));
        let mut other = POOL.acquire("other");
        drop(running);
        drop(second.try_recv().unwrap());
        assert!(third.try_recv().is_err());
        drop(other.try_recv().unwrap());
        assert!(third.try_recv().is_ok());
    }
}
