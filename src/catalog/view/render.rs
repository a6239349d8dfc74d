//! Renders a view's lists for clients.

use std::sync::OnceLock;

use tokio::sync::OwnedSemaphorePermit;

use super::{ServerView, View};
use crate::catalog::list_format::adapt_schemas;
use crate::catalog::{ListKind, PinHold, ServerId};
use crate::protocol::{Era, Method, Object, Raw};
use crate::state::digest;

/// What a view keeps of one of its lists, in one format.
#[derive(Default)]
pub struct ListCache {
    json: OnceLock<(Raw, OwnedSemaphorePermit)>,
    digest: OnceLock<[u8; 32]>,
}

impl View {
    /// The whole list as one JSON array, which is cached if the budget allows.
    pub fn list(&self, list: ListKind, format: Era) -> Raw {
        let cached = &self.lists[list as usize][format as usize].json;
        if let Some((json, _)) = cached.get() {
            return json.clone();
        }
        let json = Raw::array(self.items(list, format));
        let size = u32::try_from(json.size()).unwrap_or(u32::MAX);
        if let Ok(permit) = self.list_budget.clone().try_acquire_many_owned(size) {
            cached.get_or_init(|| (json.clone(), permit));
        }
        json
    }

    /// Whether the list is cached, so that all callers share one copy of it.
    pub fn is_cached(&self, list: ListKind, format: Era) -> bool {
        let cache = &self.lists[list as usize][format as usize];
        cache.json.get().is_some()
    }

    /// The `list_changed` notifications for the lists that differ from those of `earlier`.
    pub fn changes_since(&self, earlier: &View, format: Era) -> impl Iterator<Item = Method> {
        let differs =
            move |list: &ListKind| self.digest(*list, format) != earlier.digest(*list, format);
        let changed = ListKind::ALL.into_iter().filter(differs);
        changed.map(ListKind::changed)
    }

    /// A hash of the list, so that two can be compared without building or caching either.
    fn digest(&self, list: ListKind, format: Era) -> &[u8; 32] {
        let cached = &self.lists[list as usize][format as usize].digest;
        let json = |item: Raw| item.bytes().cloned();
        cached.get_or_init(|| digest(self.items(list, format).filter_map(json)))
    }

    /// The definitions that the view lists, server by server.
    fn items(&self, list: ListKind, format: Era) -> impl Iterator<Item = Raw> {
        self.parts.iter().flat_map(move |part| {
            let is_searched = list == ListKind::Tools
                && self.endpoint().searches_tools()
                && part.server != self.layout.built_in()
                && !part.listing.is_sign_in;
            let items = part.listing.items(list).iter().enumerate();
            items.filter_map(move |(index, item)| match list {
                _ if is_searched && !part.listing.is_for_app_only(&item.key) => None,
                ListKind::Tools | ListKind::Prompts => self.render(part, list, format, index),
                _ => self.is_listed(list, part.server, &item.key).then(|| {
                    let mut definition = item.definition.clone();
                    self.qualify_member(part.server, &mut definition, list.key());
                    definition.to_raw()
                }),
            })
        })
    }

    /// A tool's or a prompt's definition as this view shows it, unless it is not listed.
    pub(super) fn render(
        &self,
        part: &ServerView,
        list: ListKind,
        format: Era,
        index: usize,
    ) -> Option<Raw> {
        if !self.listed(part, list)[index] {
            return None;
        }
        let items = part.listing.items(list);
        let is_tool = list == ListKind::Tools && !part.listing.is_sign_in;
        // The part of rendering that is the same for every user.
        let shared = |index: usize, definition: &Object| {
            let name = &self.names(part, list).exposed[index];
            let mut definition = definition.clone().with("name", Raw::of(name));
            if let Some(tool) = part.listing.tool(&items[index].key).filter(|_| is_tool) {
                adapt_schemas(&mut definition, format, self.layout.spills);
                if self.layout.runs_tasks_in_gateway(part.server) {
                    definition.remove("execution");
                } else if tool.requires_task {
                    // The gateway runs the task itself for a client that does not ask for one.
                    let optional = Raw::literal("\"optional\"");
                    definition.edit("execution", |execution| {
                        execution.set("taskSupport", optional)
                    });
                }
            }
            definition.to_raw()
        };
        let all = || {
            let definitions = items.iter().map(|item| &item.definition).enumerate();
            definitions.map(|(index, one)| shared(index, one)).collect()
        };
        // A changed definition could carry a prompt injection, so no model may read it before a
        // person has approved it.
        let held = self.pin_hold(part, list, &items[index].key);
        let (rendered, definition) = match &held {
            Some(PinHold::New | PinHold::Unread) => return None,
            Some(PinHold::Changed(approved)) => (shared(index, approved), approved),
            None => {
                let all = part.cache.rendered[list as usize][format as usize].get_or_init(all);
                (all[index].clone(), &items[index].definition)
            }
        };
        let meta = definition.get("_meta").filter(|_| list == ListKind::Tools);
        match meta.and_then(|meta| self.qualify_app_uri(part.server, meta.object()?)) {
            Some(meta) => Some(rendered.object()?.with("_meta", meta).to_raw()),
            None => Some(rendered),
        }
    }

    /// Qualifies the URI in a member, if it would not be routed to `server` as it is. Returns
    /// whether it did.
    pub fn qualify_member(
        &self,
        server: ServerId,
        object: &mut Object,
        name: &'static str,
    ) -> bool {
        let leads_back = |uri: &str| {
            let route = self.route_uri(uri);
            route.is_ok_and(|(to, as_sent)| to == server && as_sent == uri)
        };
        let Some(uri) = object.string(name).filter(|uri| !leads_back(uri)) else {
            return false;
        };
        object.set(name, Raw::of(&self.qualify(server, &uri)));
        true
    }

    /// A tool's `_meta` with its App's URI qualified, where that is needed.
    fn qualify_app_uri(&self, server: ServerId, mut meta: Object) -> Option<Raw> {
        let mut changed = self.qualify_member(server, &mut meta, "ui/resourceUri");
        if let Some(mut app) = meta.object("ui")
            && self.qualify_member(server, &mut app, "resourceUri")
        {
            meta.set("ui", app.to_raw());
            changed = true;
        }
        changed.then(|| meta.to_raw())
    }
}
