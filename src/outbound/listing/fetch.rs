//! Fetching one of a server's lists, through all its pages.

use std::collections::HashSet;
use std::time::Duration;

use itertools::chain;

use crate::catalog::{ListKind, RawListing};
use crate::outbound::error::{Symptom, UpstreamError};
use crate::outbound::request::UpstreamRequest;
use crate::outbound::session::ServerLink;
use crate::protocol::{Object, Raw, code};
use crate::spool;

const MAX_PAGES: usize = 10_000;
const MAX_ITEMS: usize = 100_000;
const MAX_BYTES: u64 = 64 << 20;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The items of all pages of one list.
#[derive(Default)]
pub struct FetchedList {
    items: Vec<Raw>,
    ttl_ms: Option<u64>,
    pub ending: ListEnd,
}

/// Why paging stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ListEnd {
    #[default]
    Complete,
    /// The server has no such method.
    Unhandled,
    /// A cursor came for the second time.
    Loop,
    TooLong,
}

impl FetchedList {
    pub fn put_in(self, list: ListKind, discovered: &mut RawListing) {
        discovered.items[list as usize] = self.items;
        discovered.ttl_ms[list as usize] = self.ttl_ms;
    }
}

/// Fetches a list if the server has declared it.
pub async fn fetch_list(link: &ServerLink, list: ListKind) -> Result<FetchedList, UpstreamError> {
    if list.is_offered(link.description.capabilities) {
        fetch_pages(link, list).await
    } else {
        Ok(FetchedList::default())
    }
}

/// Asks for a list, whether or not the server has declared it.
pub async fn fetch_pages(link: &ServerLink, list: ListKind) -> Result<FetchedList, UpstreamError> {
    let mut fetched = FetchedList::default();
    let (context, method) = (link.connection.server(), list.method());
    let failed = |why: String| {
        UpstreamError::not_sent(context.masked_excerpt(&format!("its `{}` {why}", method.as_str())))
            .with_symptom(Symptom::BadList)
    };
    let (mut params, mut cursors, mut bytes) = (Object::new(), HashSet::new(), 0);
    let ending = loop {
        let request = UpstreamRequest {
            capabilities: context.features,
            ..UpstreamRequest::internal(method, &params)
        };
        let page = match link.request(request, None, PAGE_TIMEOUT).await? {
            Ok(page) => page,
            // Servers declare capabilities for which they have no handler.
            Err(error) if error.code() == code::METHOD_NOT_FOUND => break ListEnd::Unhandled,
            Err(_) if params.string("cursor").as_deref() == Some("") => break ListEnd::Complete,
            Err(error) => return Err(failed(format!("failed with {error}"))),
        };
        // Its items and its cursor keep all of a page in memory.
        bytes += page.size();
        if let Some(items) = page.get_non_null(list.member()) {
            let items = spool::load(items, MAX_BYTES).await;
            let items = items.map_err(|error| failed(format!("could not be read: {error}")))?;
            let items = items.items().ok_or_else(|| failed("is not a list".into()));
            fetched.items.extend(items?);
        }
        let ttl_ms = page.get("ttlMs").and_then(Raw::parse::<f64>);
        fetched.ttl_ms = chain(fetched.ttl_ms, ttl_ms.map(|ms| ms as u64)).min();

        let Some(cursor) = page.get_non_null("nextCursor") else {
            break ListEnd::Complete;
        };
        // An empty cursor is a valid one, but also how some servers say that there is no more.
        // Following it costs those one repeated page, whose items are dropped as duplicates.
        let (is_repeated, listed) = (
            !cursors.insert(cursor.bytes().cloned()),
            fetched.items.len(),
        );
        if is_repeated && cursor.is("\"\"") {
            break ListEnd::Complete;
        } else if is_repeated {
            break ListEnd::Loop;
        } else if cursors.len() >= MAX_PAGES || listed >= MAX_ITEMS || bytes >= MAX_BYTES {
            let (server, list) = (&*context.name, method.as_str());
            tracing::warn!(
                server,
                list,
                listed,
                "a list is too long, and its rest is left out"
            );
            break ListEnd::TooLong;
        }
        params.set("cursor", cursor.clone());
    };
    Ok(FetchedList { ending, ..fetched })
}
