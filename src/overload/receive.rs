//! Reserves memory for a server's message as it arrives. While there is none, reading stops, which
//! makes the server wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{MEMORY, PER_CALL, Reservation};

/// The most memory that one message needs. A longer message goes to disk as it arrives.
pub const MAX_IN_MEMORY: u64 = 4 << 20;
const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

/// Lets one message that has waited long exceed its share. This prevents a deadlock, since the
/// calls that fill the budget may all be waiting for their results.
static LAST_RESORT: Semaphore = Semaphore::const_new(1);

/// The size of the message so far, and the memory reserved for it.
#[derive(Default)]
pub struct ReceiveReservation {
    size: u64,
    reservation: Option<Box<(Reservation, Option<SemaphorePermit<'static>>)>>,
}

impl ReceiveReservation {
    /// Counts bytes that have come, and says whether `grow` is due before any more are read.
    #[inline]
    pub fn outgrows(&mut self, bytes: usize) -> bool {
        self.size = MAX_IN_MEMORY.min(self.size + bytes as u64);
        let reserved = self.reservation.as_ref().map(|held| held.0.amount());
        self.size > reserved.unwrap_or(PER_CALL / 2)
    }

    /// Waits until the budget has room for a message that has arrived whole.
    pub async fn wait_for(bytes: usize, server: &str) {
        let mut reservation = ReceiveReservation::default();
        if reservation.outgrows(bytes) {
            Box::pin(reservation.grow(server)).await;
        }
    }

    /// Enlarges the reservation, waiting if it must. While memory is plentiful it grows in steps.
    /// Otherwise it takes all that it may need, since messages that each waited for a little more
    /// would wait for each other.
    pub async fn grow(&mut self, server: &str) {
        let mut reservation = MEMORY.try_reserve_spare(MAX_IN_MEMORY.min(2 * self.size));
        let (mut permit, mut backoff) = (None, MIN_BACKOFF);
        // No user's name has a control character.
        let holder = Arc::from(format!("\n{server}"));
        while reservation.is_none() {
            let (taken, fits) = MEMORY.force_reserve(Some(&holder), MAX_IN_MEMORY);
            if !fits && backoff == MAX_BACKOFF && MEMORY.held() < MEMORY.limit() + MAX_IN_MEMORY {
                permit = LAST_RESORT.try_acquire().ok();
            }
            reservation = (fits || permit.is_some()).then_some(taken);
            if reservation.is_none() {
                tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64())).await;
                backoff = MAX_BACKOFF.min(2 * backoff);
            }
        }
        self.reservation = reservation.map(|reservation| Box::new((reservation, permit)));
    }
}
