//! A bounded queue with one reader, which allocates nothing until it is used.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::identity::User;
use crate::overload::{LARGE, MEMORY, Reservation};

const MAX_ITEMS: usize = 4096;
const MAX_BYTES: u64 = 16 << 20;
/// The memory that an item takes besides its own bytes.
const PER_ITEM: u64 = 512;

/// A queue that is bounded by items and by bytes, and refuses rather than waits when it is full.
pub struct Mailbox<T>(Mutex<MailboxState<T>>);

struct MailboxState<T> {
    items: VecDeque<(T, u64, Option<Reservation>)>,
    bytes: u64,
    reader: Option<Waker>,
}

/// How much of the queue an item may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Logs and progress. They may fill only half of the queue, so that a flood of them shuts out
    /// nothing that matters.
    Low,
    High,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Mailbox(Mutex::new(MailboxState {
            items: VecDeque::new(),
            bytes: 0,
            reader: None,
        }))
    }
}

impl<T> Mailbox<T> {
    /// Queues an item, and returns whether there was room for it. A backlog of high priority counts
    /// toward the share of `user`, so that streams which are not read cannot take all the memory.
    pub fn post(&self, item: T, bytes: u64, priority: Priority, user: Option<&User>) -> bool {
        let mut queue = self.0.lock();
        let halved = u8::from(priority == Priority::Low);
        if queue.items.len() >= MAX_ITEMS >> halved || queue.bytes >= MAX_BYTES >> halved {
            return false;
        }
        // A reader that keeps up loses nothing, however short memory is.
        let is_behind = queue.bytes + queue.items.len() as u64 * PER_ITEM > LARGE;
        let reservation = is_behind.then(|| match priority {
            Priority::Low => MEMORY.try_reserve_spare(bytes + PER_ITEM),
            Priority::High => MEMORY.try_reserve(user, bytes + PER_ITEM),
        });
        if matches!(reservation, Some(None)) {
            return false;
        }
        queue.items.push_back((item, bytes, reservation.flatten()));
        queue.bytes += bytes;
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
        true
    }

    pub fn discard(&self, unwanted: impl Fn(&T) -> bool) {
        let mut queue = self.0.lock();
        queue.items.retain(|(item, ..)| !unwanted(item));
        queue.bytes = queue.items.iter().map(|(_, bytes, _)| bytes).sum();
    }

    pub fn contains(&self, wanted: impl Fn(&T) -> bool) -> bool {
        self.0.lock().items.iter().any(|(item, ..)| wanted(item))
    }

    pub fn poll_take(&self, cx: &mut Context) -> Poll<T> {
        let mut queue = self.0.lock();
        let Some((item, bytes, _reservation)) = queue.items.pop_front() else {
            match &mut queue.reader {
                Some(reader) => reader.clone_from(cx.waker()),
                none => *none = Some(cx.waker().clone()),
            }
            return Poll::Pending;
        };
        queue.bytes -= bytes;
        Poll::Ready(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_priority_items_leave_room_for_high_priority_ones() {
        let mailbox = Mailbox::default();
        let fill = |priority| {
            (0..)
                .take_while(|_| mailbox.post((), 1, priority, None))
                .count()
        };
        assert_eq!(fill(Priority::Low), MAX_ITEMS / 2);
        assert_eq!(fill(Priority::High), MAX_ITEMS / 2);
    }
}
