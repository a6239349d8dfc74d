//! `search_tools` and `list_resources`, which show a model what its view holds.

use std::sync::Arc;

use crate::catalog::built_in::{DEFAULT_MATCHES, MAX_MATCHES};
use crate::catalog::{ListKind, View};
use crate::output::Cap;
use crate::overload::SEARCHES;
use crate::protocol::{Era, Object, Raw, content};

/// Left free under the cap for the text around a list, and for what the edge adds.
const MARGIN: u64 = 1024;

/// Runs the two tools for one caller.
#[derive(derive_more::Constructor)]
pub struct CatalogSearch {
    view: Arc<View>,
    /// The era in whose format definitions are given.
    format: Era,
    cap: Cap,
}

impl CatalogSearch {
    pub async fn search_tools(self, user: &str, arguments: &Object) -> Object {
        let limit = whole_number(arguments, "limit", DEFAULT_MATCHES).filter(|limit| *limit > 0);
        let (Some(query), Some(limit)) = (arguments.string("query").map(String::from), limit)
        else {
            return content::tool_error(
                "Not searched: give `query` as text, and `limit`, if at all, as a whole number above 0.",
            );
        };
        // The first search of a view builds its index.
        let search = move || {
            self.view
                .search(&query, limit.min(MAX_MATCHES), self.format)
        };
        let Ok(mut found) = SEARCHES.run(user, search).await else {
            return content::tool_error("Not searched: the search failed.");
        };
        let fitting = fitting(&found, self.cap);
        let note = match found.len() - fitting {
            _ if found.is_empty() => Some("No tool has any of these words. Try others.".to_owned()),
            0 => None,
            more => Some(format!(
                "{more} weaker matches are left out for their size."
            )),
        };
        found.truncate(fitting);
        structured(Object::new().with("tools", Raw::array(found)), note)
    }

    pub fn list_resources(self, arguments: &Object) -> Object {
        let Some(offset) = whole_number(arguments, "offset", 0) else {
            return content::tool_error("Not listed: `offset` must be a whole number.");
        };
        let all = [ListKind::Templates, ListKind::Resources]
            .map(|list| self.view.list(list, self.format))
            .map(|list| list.items().unwrap_or_default())
            .concat();
        let rest = all.get(offset..).unwrap_or_default();
        let page = &rest[..fitting(rest, self.cap)];
        let listed = Object::new().with("resources", Raw::array(page.iter().cloned()));
        if page.len() == rest.len() {
            return structured(listed, None);
        }
        let (total, next) = (all.len(), offset + page.len());
        let note = format!("There are {total} in all. Call again with offset {next} for more.");
        structured(listed.with("nextOffset", Raw::of(&next)), Some(note))
    }
}

fn whole_number(arguments: &Object, name: &str, default: usize) -> Option<usize> {
    arguments
        .get_non_null(name)
        .map_or(Some(default), Raw::parse)
}

/// How many of the first items fit. One always does, and is spilled if it must be.
fn fitting(items: &[Raw], cap: Cap) -> usize {
    let mut total = 0;
    let first_over = items.iter().position(|item| {
        // Each is given twice, for clients that show only text or only structuredContent.
        total += item.size() + Raw::of(item.json().unwrap_or_default()).size() + 2;
        total > cap.max_bytes.saturating_sub(MARGIN)
    });
    first_over.map_or(items.len(), |index| index.max(1))
}

fn structured(mut value: Object, note: Option<String>) -> Object {
    if let Some(note) = &note {
        value.set("note", Raw::of(note));
    }
    let value = value.to_raw();
    let text = content::text(value.json().unwrap_or_default());
    Object::new()
        .with("content", Raw::array([text]))
        .with("structuredContent", value)
}
