//! Keeping an instance's listing current: at first, when the server says so, and when it ages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::fetch::fetch_list;
use super::publish::InstanceListing;
use crate::catalog::{ListKind, Listing, RawListing};
use crate::outbound::backoff::backoff;
use crate::outbound::error::{UpstreamError, UpstreamErrorKind};
use crate::outbound::session::ServerLink;
use crate::outbound::transport::HttpTransport;

/// How long the other lists may keep the tools waiting. Slower ones follow later.
const OTHER_LISTS_GRACE: Duration = Duration::from_secs(2);
/// How long a list waits for its turn over plain HTTP. Lists asked for together would each open a
/// socket, which costs more than a nearby server's answer.
const TURN_TIMEOUT: Duration = Duration::from_millis(250);
/// How long discovery waits for the notification stream to open.
const LISTEN_GRACE: Duration = Duration::from_millis(500);
/// The wait after a change is announced, since servers announce changes in bursts.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// The least time between two refreshes, however many changes are announced.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const TTL_FLOOR: Duration = Duration::from_secs(5);
/// The interval that polling slows to while a list whose `ttlMs` is under the floor stays the same.
const MAX_SHORT_TTL_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TTL: Duration = Duration::from_secs(300);
const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

impl InstanceListing {
    /// Reads a new link's lists. Only a failure of the tools fails the link.
    pub async fn discover(&self, link: &ServerLink) -> Result<(), UpstreamError> {
        self.context.take_stale();
        let listening_by = Instant::now() + LISTEN_GRACE;
        // A list that is slow to come starts as the baseline's. What the user's earlier link
        // listed would be closer, but could then pass for the baseline.
        let mut discovered = source_of(self.server().baseline());
        discovered.description = link.description.clone();

        let http = link.connection.transport.http();
        let (takes_turns, turns) = (http.is_some_and(HttpTransport::is_plain), &Mutex::new(()));
        let fetches = ListKind::ALL.map(|list| async move {
            let _turn;
            if takes_turns {
                _turn = timeout(TURN_TIMEOUT, turns.lock()).await;
            }
            (list, fetch_list(link, list).await)
        });
        let is_offered = |list: &ListKind| list.is_offered(link.description.capabilities);
        let mut fetches: FuturesUnordered<_> = fetches.into_iter().collect();
        let (mut missing, mut time_limit) = (ListKind::ALL.to_vec(), Duration::MAX);
        while let Ok(Some((list, fetched))) = timeout(time_limit, fetches.next()).await {
            match fetched {
                Ok(fetched) => fetched.put_in(list, &mut discovered),
                Err(mut error) if error.kind == UpstreamErrorKind::Closed => {
                    missing.retain(is_offered);
                    let asked = missing.iter().map(|list| list.method().as_str()).join(", ");
                    error.cause = format!("on being sent {asked}, {}", error.cause);
                    return Err(error);
                }
                Err(error) if list == ListKind::Tools || error.breaks_link() => return Err(error),
                Err(_) => continue,
            }
            missing.retain(|other| *other != list);
            if list == ListKind::Tools && is_offered(&list) {
                time_limit = OTHER_LISTS_GRACE;
            }
        }
        drop(fetches);
        for list in missing {
            self.context.mark_stale(list);
        }
        // A server may send a call's input request on the stream, and drops it if that is not open.
        let _ = timeout_at(listening_by, link.is_listening.cancelled()).await;
        self.publish(link, discovered, [false; 4]).await;
        Ok(())
    }

    /// Fetches lists again whenever they are stale or have aged, and calls `on_change` if they
    /// differ.
    pub async fn refresh_forever(
        &self,
        link: &ServerLink,
        on_change: impl Fn(),
    ) -> std::convert::Infallible {
        let (mut failures, mut unchanged) = (0, 0);
        loop {
            let mut discovered = source_of(self.get());
            let wait = match failures {
                0 => poll_interval(&discovered, unchanged),
                _ => backoff(TTL_FLOOR, DEFAULT_TTL, failures - 1),
            };
            match timeout(wait, self.context.went_stale.notified()).await {
                Ok(()) => sleep(DEBOUNCE).await,
                Err(_) => self.context.mark_all_stale(),
            }
            let stale = self.context.take_stale();
            if stale.to_fetch == [false; 4] {
                continue;
            }
            let mut lists = ListKind::ALL.to_vec();
            lists.retain(|list| stale.to_fetch[*list as usize]);
            let fetched = join_all(lists.iter().map(|list| fetch_list(link, *list))).await;
            let has_failed = fetched.iter().any(Result::is_err);
            for (list, fetched) in lists.into_iter().zip(fetched) {
                match fetched {
                    Ok(fetched) => fetched.put_in(list, &mut discovered),
                    Err(UpstreamError { cause, .. }) => {
                        let (server, list) = (&*self.server().name, list.method().as_str());
                        tracing::warn!(
                            server,
                            list,
                            cause,
                            "a list could not be read, and stays as it was"
                        );
                    }
                }
            }
            let has_changed = self.publish(link, discovered, stale.announced).await;
            if has_changed {
                on_change();
            }
            failures = if has_failed { failures + 1 } else { 0 };
            unchanged = if has_changed { 0 } else { unchanged + 1 };
            sleep(MIN_INTERVAL).await;
        }
    }
}

fn source_of(listing: Option<Arc<Listing>>) -> RawListing {
    listing.map_or_else(RawListing::default, |listing| listing.source.clone())
}

fn poll_interval(known: &RawListing, unchanged: u32) -> Duration {
    let notifies = known.description.capabilities.list_changed;
    let ttls = known.ttl_ms.into_iter().flatten();
    let ttls = ttls.map(Duration::from_millis);
    // SDKs send zero by default, so from a server that notifies it does not ask for polling.
    match ttls.filter(|ttl| !(notifies && ttl.is_zero())).min() {
        Some(ttl) if ttl < TTL_FLOOR => backoff(TTL_FLOOR, MAX_SHORT_TTL_INTERVAL, unchanged),
        Some(ttl) => backoff(ttl, MAX_TTL, 0),
        None => backoff(DEFAULT_TTL, DEFAULT_TTL, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_has_a_floor_and_slows_while_nothing_changes() {
        for (ttl_ms, unchanged, seconds) in [
            (Some(0), 0, 5),
            (Some(1000), 2, 20),
            (Some(0), 99, 60),
            (Some(30_000), 5, 30),
            (Some(u64::MAX), 0, 86_400),
            (None, 0, 300),
        ] {
            let known = RawListing {
                ttl_ms: [ttl_ms, None, None, None],
                ..RawListing::default()
            };
            let least = Duration::from_secs(seconds);
            assert!(
                (least..=least * 6 / 5).contains(&poll_interval(&known, unchanged)),
                "{ttl_ms:?}"
            );
        }
    }
}
