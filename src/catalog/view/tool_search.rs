//! Searching the tools that a view shows.

use std::sync::Arc;

use super::{ServerView, View};
use crate::catalog::search::{Corpus, SearchIndex};
use crate::catalog::{ListKind, PinHold};
use crate::protocol::{Era, Raw};

/// The searchable tools of a view. The gateway's own tools are left out.
pub fn corpus(view: &View) -> Corpus {
    let built_in = view.layout.built_in();
    let parts = view.parts.iter().take_while(|part| part.server != built_in);
    Corpus::new(parts.map(|part| searchable(view, part)).collect())
}

/// A tool that a search found, without the members that a model has no use for.
pub fn render(view: &View, (part, index): (usize, usize), format: Era) -> Option<Raw> {
    let tool = view.render(&view.parts[part], ListKind::Tools, format, index)?;
    let mut tool = tool.object()?;
    for member in ["outputSchema", "icons", "execution", "_meta"] {
        tool.remove(member);
    }
    Some(tool.to_raw())
}

/// The index of a server's tools, and which of them may be found.
fn searchable(view: &View, part: &ServerView) -> (Arc<SearchIndex>, Vec<bool>) {
    let (listing, server) = (&part.listing, view.layout.server_name(part.server));
    let tools = listing.items(ListKind::Tools);
    let held: Vec<_> = (tools.iter())
        .map(|tool| view.pin_hold(part, ListKind::Tools, &tool.key))
        .collect();
    let is_shown = |index: usize| {
        view.listed(part, ListKind::Tools)[index]
            && !matches!(held[index], Some(PinHold::New | PinHold::Unread))
            && !listing.is_for_app_only(&tools[index].key)
    };
    let build = || {
        let definitions = tools.iter().zip(&held).map(|(tool, held)| match held {
            Some(PinHold::Changed(approved)) => approved,
            _ => &tool.definition,
        });
        Arc::new(SearchIndex::new(server, definitions))
    };
    let is_changed = |held: &Option<PinHold>| matches!(held, Some(PinHold::Changed(_)));
    let index = if held.iter().any(is_changed) {
        build()
    } else {
        listing.index.get_or_init(build).clone()
    };
    (index, (0..tools.len()).map(is_shown).collect())
}
