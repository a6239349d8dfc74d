//! What one instance of a server offers, and the form in which that is stored.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::definition::{ListItem, Tool};
use super::listing_cache::ListingCache;
use super::search::SearchIndex;
use super::{Layout, ListKind};
use crate::protocol::{Object, Raw, ServerCapabilities};

const STORED_FORMAT: &str = "1";

/// What a server says of itself in its handshake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerDescription {
    pub capabilities: ServerCapabilities,
    pub instructions: Option<String>,
}

/// A server's responses to the list requests, before validation. The arrays are indexed by
/// [`ListKind`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RawListing {
    pub description: ServerDescription,
    pub items: [Vec<Raw>; 4],
    pub ttl_ms: [Option<u64>; 4],
}

impl RawListing {
    /// Whether the two are equal apart from their TTLs.
    pub fn eq_ignoring_ttl(&self, other: &RawListing) -> bool {
        self.description == other.description && self.items == other.items
    }
}

/// The validated tools, prompts and resources of one server instance.
#[derive(Clone, Default)]
pub struct Listing {
    pub source: RawListing,
    items: [Vec<ListItem>; 4],
    tools: HashMap<String, Arc<Tool>>,
    pub withheld: Vec<InvalidItem>,
    /// Whether this is the placeholder for users who have not connected their account yet.
    pub is_sign_in: bool,
    /// One for each live layout and way of naming.
    caches: Arc<Mutex<Vec<Arc<ListingCache>>>>,
    /// The search index, which the first search builds.
    pub(super) index: OnceLock<Arc<SearchIndex>>,
}

/// An item that failed validation, and is not shown to clients.
#[derive(Clone, Debug, PartialEq)]
pub struct InvalidItem {
    pub list: ListKind,
    pub name: String,
    pub cause: String,
}

impl Listing {
    pub fn new(source: RawListing) -> Listing {
        let (mut tools, mut withheld) = (HashMap::new(), Vec::new());
        let items = ListKind::ALL.map(|list| {
            let mut items: Vec<ListItem> = Vec::new();
            let mut indices = HashMap::new();
            let mut admit = |raw| {
                let item = ListItem::check(list, raw)?;
                match indices.get(&item.key).map(|&index| &items[index]) {
                    Some(earlier) if *earlier == item => return Ok(()),
                    Some(_) => return Err("it is listed twice; the first stands".to_owned()),
                    None => {}
                }
                if list == ListKind::Tools {
                    tools.insert(item.key.clone(), Arc::new(Tool::read(&item.definition)?));
                }
                indices.insert(item.key.clone(), items.len());
                items.push(item);
                Ok(())
            };
            for (index, raw) in source.items[list as usize].iter().enumerate() {
                if let Err(cause) = admit(raw) {
                    let item = raw.object().unwrap_or_default();
                    let name = item.string(list.key()).map(String::from);
                    let name = name.unwrap_or_else(|| format!("item {}", index + 1));
                    withheld.push(InvalidItem { list, name, cause });
                }
            }
            // Some servers list in the order of a hash table, which defeats prompt caches.
            if matches!(list, ListKind::Tools | ListKind::Prompts) {
                items.sort_by(|one, other| one.key.cmp(&other.key));
            }
            items
        });
        Listing {
            source,
            items,
            tools,
            withheld,
            ..Listing::default()
        }
    }

    /// A copy with other TTLs, made without validating the items again. Stored listings have no
    /// TTLs.
    pub fn with_ttl(&self, ttl_ms: [Option<u64>; 4]) -> Listing {
        let mut listing = self.clone();
        listing.source.ttl_ms = ttl_ms;
        listing.caches = Arc::default();
        listing
    }

    /// The cache for this layout and way of naming.
    pub(super) fn cache(&self, layout: &Arc<Layout>, is_bare: bool) -> Arc<ListingCache> {
        let mut caches = self.caches.lock();
        let fits = |cache: &&Arc<ListingCache>| {
            cache.is_bare == is_bare && cache.layout.as_ptr() == Arc::as_ptr(layout)
        };
        if let Some(cache) = caches.iter().find(fits) {
            return cache.clone();
        }

        let cache = Arc::new(ListingCache {
            layout: Arc::downgrade(layout),
            is_bare,
            rules: vec![OnceLock::new(); self.tool_count()],
            ..ListingCache::default()
        });
        caches.retain(|cache| cache.layout.strong_count() > 0);
        caches.push(cache.clone());
        cache
    }

    pub fn capabilities(&self) -> ServerCapabilities {
        self.source.description.capabilities
    }

    pub(super) fn items(&self, list: ListKind) -> &[ListItem] {
        &self.items[list as usize]
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name)
    }

    /// Whether only an MCP App may call the tool. The host must find such a tool in the listing,
    /// but the model must not find it by search.
    pub(super) fn is_for_app_only(&self, name: &str) -> bool {
        self.tool(name).is_some_and(|tool| tool.is_for_app_only)
    }

    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.items(ListKind::Tools).iter().map(|tool| &*tool.key)
    }

    /// Each tool's name, and its definition as clients get it.
    pub fn tool_definitions(&self) -> impl Iterator<Item = (&str, &Object)> {
        let tools = self.items(ListKind::Tools).iter();
        tools.map(|tool| (&*tool.key, &tool.definition))
    }

    pub fn tool_count(&self) -> usize {
        self.tools.len()
    }

    pub fn differs_in(&self, list: ListKind, other: Option<&Listing>) -> bool {
        self.items(list) != other.map_or(&[][..], |other| other.items(list))
    }

    /// Whether the two look the same to clients.
    pub fn is_equivalent(&self, other: &Listing) -> bool {
        self.source.description == other.source.description
            && self.source.ttl_ms == other.source.ttl_ms
            && self.items == other.items
            && self.withheld.len() == other.withheld.len()
    }

    pub fn to_stored(&self) -> Vec<u8> {
        let mut stored = Object::new()
            .with("format", Raw::literal(STORED_FORMAT))
            .with("description", Raw::of(&self.source.description));
        for list in ListKind::ALL {
            let items = self.source.items[list as usize].iter().cloned();
            stored.set(list.member(), Raw::array(items));
        }
        stored.to_raw().json().unwrap_or_default().into()
    }

    pub fn from_stored(stored: Vec<u8>) -> Option<Listing> {
        let stored = Object::parse(&stored.into())?;
        if !stored.get("format")?.is(STORED_FORMAT) {
            return None;
        }
        let description = stored.get("description")?.parse()?;
        let mut source = RawListing {
            description,
            ..RawListing::default()
        };
        for list in ListKind::ALL {
            source.items[list as usize] = stored.get(list.member())?.items()?;
        }
        Some(Listing::new(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changing_ttls_equals_checking_again() {
        let mut source = RawListing::default();
        source.items[0] = [r#"{"name":"a","inputSchema":{}}"#, r#"{"name":"b"}"#]
            .map(Raw::literal)
            .into();
        let stored = Listing::new(source.clone());
        source.ttl_ms[0] = Some(5);
        assert!(stored.source.eq_ignoring_ttl(&source));
        let (taken_over, checked) = (stored.with_ttl(source.ttl_ms), Listing::new(source));
        assert!(taken_over.is_equivalent(&checked) && taken_over.tool("a").is_some());
        assert_eq!(taken_over.withheld, checked.withheld);
    }

    #[test]
    fn the_stored_format_reads_and_writes_the_same() {
        let stored = concat!(
            r#"{"format":1,"description":{"capabilities":{"tools":true,"prompts":false,"#,
            r#""resources":false,"subscribe":false,"listChanged":false,"completions":false,"#,
            r#""logging":false,"legacyTasks":false,"listTasks":false,"modernTasks":false},"#,
            r#""instructions":"Hi"},"tools":[{"name":"a","inputSchema":{"x":1.10}},{"name":"b"}],"#,
            r#""prompts":[],"resources":[],"resourceTemplates":[]}"#
        );
        let listing = Listing::from_stored(stored.into()).unwrap();
        assert!(listing.tool("a").is_some());
        assert_eq!(listing.withheld[0].name, "b");
        assert_eq!(String::from_utf8(listing.to_stored()).unwrap(), stored);
    }
}
