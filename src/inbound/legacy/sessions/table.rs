//! Sessions' state in memory, with a share for each user. A user who needs more loses their own
//! oldest sessions' state, and never another user's.

use std::collections::{BTreeSet, HashMap};

use super::SessionState;
use crate::identity::{SessionId, User};
use crate::overload::{Budget, Reservation};

/// What a session counts for besides its subscriptions, and a subscription besides its URI.
const SESSION_BYTES: usize = 160;
const SUBSCRIPTION_BYTES: usize = 32;

/// Sorts a user's sessions for eviction. Ended ones go first: at worst, their own user can then
/// use them again. The others go oldest first.
type EvictionKey = (bool, u64, [u8; 16]);

pub struct SessionTable {
    budget: &'static Budget,
    states: HashMap<SessionId, (SessionState, Reservation)>,
    by_user: HashMap<String, BTreeSet<EvictionKey>>,
}

impl SessionTable {
    pub fn new(budget: &'static Budget) -> SessionTable {
        SessionTable {
            budget,
            states: HashMap::new(),
            by_user: HashMap::new(),
        }
    }

    pub fn get(&self, session: SessionId) -> Option<&SessionState> {
        Some(&self.states.get(&session)?.0)
    }

    /// Sets a session's state, and returns the sessions of its user that were evicted for it. If
    /// evicting all of them is not enough it is kept anyway, so each user can have one session.
    pub fn insert(&mut self, session: SessionId, state: SessionState) -> Vec<SessionId> {
        self.remove(session);
        let (holder, bytes) = (User::from(&*state.user), size(&state));
        let mut evicted = Vec::new();
        let reservation = loop {
            let (reservation, fits) = self.budget.force_reserve(Some(&holder), bytes);
            match self.by_user.get(&state.user).and_then(BTreeSet::first) {
                Some(&(.., oldest)) if !fits => {
                    self.remove(SessionId(oldest));
                    evicted.push(SessionId(oldest));
                }
                _ => break reservation,
            }
        };
        let of_user = self.by_user.entry(state.user.clone()).or_default();
        of_user.insert(eviction_key(session, &state));
        self.states.insert(session, (state, reservation));
        evicted
    }

    pub fn remove_expired(&mut self, now: u64) {
        let all = self.states.iter();
        let expired = all.filter(|(_, (state, _))| state.expires <= now);
        for session in Vec::from_iter(expired.map(|(session, _)| *session)) {
            self.remove(session);
        }
    }

    fn remove(&mut self, session: SessionId) {
        if let Some((state, _)) = self.states.remove(&session)
            && let Some(of_user) = self.by_user.get_mut(&state.user)
        {
            of_user.remove(&eviction_key(session, &state));
            if of_user.is_empty() {
                self.by_user.remove(&state.user);
            }
        }
    }
}

fn eviction_key(session: SessionId, state: &SessionState) -> EvictionKey {
    (!state.is_ended, state.expires, session.0)
}

fn size(state: &SessionState) -> u64 {
    let uris = state.subscriptions.iter();
    let subscriptions: usize = uris.map(|uri| SUBSCRIPTION_BYTES + uri.len()).sum();
    (SESSION_BYTES + subscriptions) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> SessionId {
        SessionId(u128::from(number).to_be_bytes())
    }

    fn state(user: &str, expires: u64) -> SessionState {
        SessionState {
            user: user.into(),
            expires,
            ..Default::default()
        }
    }

    #[test]
    fn a_user_past_their_share_loses_only_their_own_sessions() {
        static BUDGET: Budget = Budget::new(80 * SESSION_BYTES as u64);
        let mut table = SessionTable::new(&BUDGET);
        table.insert(id(0), state("bystander", 0));
        let flood = (1..=1000).flat_map(|at| table.insert(id(at), state("flooder", at)));
        let evicted = Vec::from_iter(flood);
        assert_eq!(evicted, Vec::from_iter((1..=evicted.len() as u64).map(id)));
        assert!(table.get(id(0)).is_some());
        assert!(BUDGET.free() > 0);
        assert!(table.insert(id(1001), state("bystander", 1)).is_empty());

        table.remove_expired(1000);
        assert_eq!((BUDGET.held(), table.by_user.len()), (0, 0));
    }

    #[test]
    fn an_ended_session_is_evicted_before_an_older_one() {
        static BUDGET: Budget = Budget::new(80 * SESSION_BYTES as u64);
        let mut table = SessionTable::new(&BUDGET);
        let mut ended = state("user", 5000);
        ended.is_ended = true;
        table.insert(id(0), ended);
        let mut evicted = (1..).flat_map(|at| table.insert(id(at), state("user", at)));
        assert_eq!(evicted.next(), Some(id(0)));
    }
}
