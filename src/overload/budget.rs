//! A shared budget, of which no one holder can take all.
//!
//! The first quarter goes to whoever asks, for one atomic addition. Of the rest, each may hold no
//! more than remains free. So those who flood get equal parts, and one more part is always left.
//! Large and small reservations count as separate shares, so that a user's uploads do not stop their
//! other calls.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;

/// Identifies a share: its holder, and whether it is their share for large reservations.
type ShareKey = (Arc<str>, bool);

/// A limit on a quantity, such as bytes or streams, and the amount that is reserved.
#[derive(Debug)]
pub struct Budget {
    limit: AtomicU64,
    held: AtomicU64,
    /// What each holder has taken beyond the first quarter.
    shares: Mutex<BTreeMap<ShareKey, u64>>,
}

/// An amount taken from a budget, which is returned when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation<B: Deref<Target = Budget> = &'static Budget> {
    budget: B,
    amount: u64,
    /// Whose share it counts toward.
    holder: Option<Arc<str>>,
}

impl Budget {
    pub const fn new(limit: u64) -> Budget {
        Budget {
            limit: AtomicU64::new(limit),
            held: AtomicU64::new(0),
            shares: Mutex::new(BTreeMap::new()),
        }
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    pub fn free(&self) -> u64 {
        self.limit().saturating_sub(self.held())
    }

    /// Reserves `amount` if it fits the holder's share. With no holder, only the limit applies.
    #[inline]
    pub fn try_reserve(
        &'static self,
        holder: Option<&Arc<str>>,
        amount: u64,
    ) -> Option<Reservation> {
        let (reservation, fits) = self.force_reserve(holder, amount);
        fits.then_some(reservation)
    }

    /// Reserves `amount` even if it does not fit, and says whether it did. This is for what is in use
    /// already and cannot be refused.
    #[inline]
    pub fn force_reserve(
        &'static self,
        holder: Option<&Arc<str>>,
        amount: u64,
    ) -> (Reservation, bool) {
        Reservation::force(self, holder, amount)
    }

    /// Reserves `amount` only within the first half of the budget, for work that can wait or be dropped.
    pub fn try_reserve_spare(&'static self, amount: u64) -> Option<Reservation> {
        let reservation = self.try_reserve(None, amount)?;
        (self.held() <= self.limit() / 2).then_some(reservation)
    }
}

impl Reservation {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// Attaches the reservation to `bytes`, so that it lasts until their last slice is dropped.
    pub fn attach_to_bytes(self, bytes: Bytes) -> Bytes {
        #[derive(derive_more::AsRef)]
        struct ReservedBytes(#[as_ref([u8])] Bytes, #[expect(dead_code)] Reservation);
        Bytes::from_owner(ReservedBytes(bytes, self))
    }

    /// Attaches the reservation to `stream`, so that it lasts until the stream is dropped.
    pub fn attach_to_stream<S: Stream>(self, stream: S) -> impl Stream<Item = S::Item> + use<S> {
        stream.map(move |item| (&self, item).1)
    }
}

impl<B: Deref<Target = Budget>> Reservation<B> {
    /// Like [`Budget::force_reserve`], for a budget that need not be a static.
    #[inline]
    pub fn force(budget: B, holder: Option<&Arc<str>>, amount: u64) -> (Self, bool) {
        let (before, limit) = (budget.held.fetch_add(amount, Relaxed), budget.limit());
        let mut reservation = Reservation {
            budget,
            amount,
            holder: None,
        };
        let fits = before < limit / 4
            || limit.checked_sub(before + amount)
                >= Some(holder.map_or(0, |holder| reservation.add_to_share(holder)));
        (reservation, fits)
    }

    fn share_key(&self, holder: &Arc<str>) -> ShareKey {
        (holder.clone(), self.amount > super::PER_CALL)
    }

    /// Adds the amount to the holder's share, and returns the new share.
    #[cold]
    fn add_to_share(&mut self, holder: &Arc<str>) -> u64 {
        self.holder = Some(holder.clone());
        let mut shares = self.budget.shares.lock();
        let share = shares.entry(self.share_key(holder)).or_default();
        *share += self.amount;
        *share
    }

    #[cold]
    fn remove_from_share(&self, holder: &Arc<str>) {
        let (key, mut shares) = (self.share_key(holder), self.budget.shares.lock());
        if let Some(share) = shares.get_mut(&key) {
            *share -= self.amount;
            if *share == 0 {
                shares.remove(&key);
            }
        }
    }
}

impl<B: Deref<Target = Budget>> Drop for Reservation<B> {
    #[inline]
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.amount, Relaxed);
        if let Some(holder) = &self.holder {
            self.remove_from_share(holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_flood_leave_a_part_for_the_rest_and_give_all_back() {
        static BUDGET: Budget = Budget::new(8000);
        for (flooders, each) in [(1, 3000), (2, 2000), (9, 600)] {
            let names: Vec<Arc<str>> = (0..flooders).map(|at| at.to_string().into()).collect();
            let turns = names.iter().cycle().take(20_000);
            let reservations: Vec<_> = turns
                .flat_map(|of| BUDGET.try_reserve(Some(of), 1))
                .collect();
            assert_eq!(reservations.len(), 2000 + flooders * each);
            assert!(BUDGET.try_reserve(Some(&"other".into()), 300).is_some());
            assert!(BUDGET.try_reserve_spare(1).is_none());
            drop(reservations);
            assert_eq!((BUDGET.held(), BUDGET.shares.lock().len()), (0, 0));
        }
        let unowned = std::iter::from_fn(|| BUDGET.try_reserve(None, 1));
        assert_eq!(Vec::from_iter(unowned).len(), 8000);
    }

    #[test]
    fn a_holder_whose_large_holds_are_refused_still_gets_small_ones() {
        static BUDGET: Budget = Budget::new(512 << 20);
        let user = "local".into();
        let uploads = Vec::from_iter(std::iter::from_fn(|| {
            BUDGET.try_reserve(Some(&user), 64 << 20)
        }));
        assert_eq!(uploads.len(), 5);
        assert!(
            BUDGET
                .try_reserve(Some(&user), super::super::PER_CALL)
                .is_some()
        );
    }

    #[test]
    fn tied_bytes_are_held_until_their_last_slice_goes() {
        static BUDGET: Budget = Budget::new(100);
        let slice = BUDGET
            .force_reserve(None, 7)
            .0
            .attach_to_bytes("message".into())
            .slice(..2);
        assert_eq!(BUDGET.held(), 7);
        drop(slice);
        assert_eq!(BUDGET.held(), 0);
    }
}
