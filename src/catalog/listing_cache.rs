//! Caches what follows from one listing under one configuration for all users alike: its exposed
//! names, the rules that match its tools, and its rendered definitions.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Layout, ListKind, ServerId};
use crate::policy::RuleId;
use crate::protocol::Raw;

/// The data that all views of a listing share. Each field is computed on first use. The arrays are
/// indexed by list: tools, then prompts.
pub struct ListingCache {
    layout: Weak<Layout>,
    /// Whether the server is served under its own names.
    is_bare: bool,
    names: [OnceLock<ExposedNames>; 2],
    rules: Vec<OnceLock<Vec<RuleId>>>,
    /// The definitions as all views show them, by list and then by format.
    pub rendered: [[OnceLock<Vec<Raw>>; 2]; 2],
}

/// The caches of one listing: one for each live layout and way of naming.
#[derive(Default)]
pub struct ListingCaches(Mutex<Vec<Arc<ListingCache>>>);

/// The names under which clients see a list's items.
pub struct ExposedNames {
    /// In the order of the listing.
    pub exposed: Vec<String>,
    /// Indices into `exposed`, sorted by name.
    sorted: Vec<usize>,
}

impl ListingCaches {
    /// The cache for this layout and naming, for a listing that has `tools` tools.
    pub fn get(&self, layout: &Arc<Layout>, is_bare: bool, tools: usize) -> Arc<ListingCache> {
        let mut caches = self.0.lock();
        let fits = |cache: &&Arc<ListingCache>| {
            cache.is_bare == is_bare && cache.layout.as_ptr() == Arc::as_ptr(layout)
        };
        if let Some(cache) = caches.iter().find(fits) {
            return cache.clone();
        }

        let cache = Arc::new(ListingCache {
            layout: Arc::downgrade(layout),
            is_bare,
            names: Default::default(),
            rules: vec![OnceLock::new(); tools],
            rendered: Default::default(),
        });
        caches.retain(|cache| cache.layout.strong_count() > 0);
        caches.push(cache.clone());
        cache
    }
}

impl ListingCache {
    pub fn names(&self, list: ListKind, exposed: impl FnOnce() -> Vec<String>) -> &ExposedNames {
        self.names[list as usize].get_or_init(|| {
            let exposed = exposed();
            let mut sorted: Vec<_> = (0..exposed.len()).collect();
            sorted.sort_by_key(|index| &exposed[*index]);
            ExposedNames { exposed, sorted }
        })
    }

    /// The rules that match the tool at `index` by name, and not through its server.
    pub fn rules(&self, layout: &Layout, server: ServerId, index: usize, tool: &str) -> &[RuleId] {
        self.rules[index].get_or_init(|| layout.rules_for_tool(server, tool))
    }
}

impl ExposedNames {
    /// The indices of the items that have this exposed name, in ascending order.
    pub fn indices_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let name_at = |index: &usize| self.exposed[*index].as_str();
        let first = self.sorted.partition_point(|index| name_at(index) < name);
        let onward = self.sorted[first..].iter().copied();
        onward.take_while(move |index| name_at(index) == name)
    }
}
