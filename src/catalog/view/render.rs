//! Renders a view's lists for clients.

use std::sync::OnceLock;

use tokio::sync::OwnedSemaphorePermit;

use super::{ServerView, View};
use crate::catalog::{ListFormat, ListKind, PinHold, ServerId};
use crate::protocol::{Method, Object, Raw};
use crate::state::digest;

/// What a view keeps of one of its lists, in one format.
#[derive(Default)]
pub struct ListCache {
    json: OnceLock<(Raw, OwnedSemaphorePermit)>,
    digest: OnceLock<[u8; 32]>,
}

impl View {
    /// The whole list as one JSON array, which is cached if the budget allows.
    pub fn list(&self, list: ListKind, format: impl Into<ListFormat>) -> Raw {
        let format = format.into();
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
    pub fn is_cached(&self, list: ListKind, format: impl Into<ListFormat>) -> bool {
        let cache = &self.lists[list as usize][format.into() as usize];
        cache.json.get().is_some()
    }

    /// The `list_changed` notifications for the lists that differ from those of `earlier`.
    pub fn changes_since(
        &self,
        earlier: &View,
        format: impl Into<ListFormat>,
    ) -> impl Iterator<Item = Method> {
        let format = format.into();
        let differs =
            move |list: &ListKind| self.digest(*list, format) != earlier.digest(*list, format);
        let changed = ListKind::ALL.into_iter().filter(differs);
        changed.map(ListKind::changed)
    }

    /// A hash of the list, so that two can be compared without building or caching either.
    fn digest(&self, list: ListKind, format: ListFormat) -> &[u8; 32] {
        let cached = &self.lists[list as usize][format as usize].digest;
        let json = |item: Raw| item.bytes().cloned();
        cached.get_or_init(|| digest(self.items(list, format).filter_map(json)))
    }

    fn items(&self, list: ListKind, format: ListFormat) -> Box<dyn Iterator<Item = Raw> + '_> {
        let parts = self.parts.iter();
        match list {
            ListKind::Tools | ListKind::Prompts => {
                Box::new(parts.flat_map(move |part| self.named_items(part, list, format)))
            }
            _ => Box::new(parts.flat_map(move |part| self.resource_items(part, list))),
        }
    }

    /// A server's listed tools or prompts.
    fn named_items(
        &self,
        part: &ServerView,
        list: ListKind,
        format: ListFormat,
    ) -> impl Iterator<Item = Raw> {
        let is_searched = list == ListKind::Tools
            && self.endpoint().searches_tools()
            && part.server != self.layout.built_in()
            && !part.listing.is_sign_in;
        let items = part.listing.items(list).iter().enumerate();
        items
            .filter(move |(_, item)| !is_searched || part.listing.is_for_app_only(&item.key))
            .filter_map(move |(index, _)| self.render(part, list, format, index))
    }

    /// A server's listed resources or templates.
    fn resource_items(&self, part: &ServerView, list: ListKind) -> impl Iterator<Item = Raw> {
        let items = part.listing.items(list).iter();
        let listed = items.filter(move |item| self.is_listed(list, part.server, &item.key));
        listed.map(move |item| {
            let mut definition = item.definition.clone();
            self.qualify_member(part.server, &mut definition, list.key());
            definition.to_raw()
        })
    }

    /// A tool's or a prompt's definition as this view shows it, unless it is not listed.
    pub(super) fn render(
        &self,
        part: &ServerView,
        list: ListKind,
        format: ListFormat,
        index: usize,
    ) -> Option<Raw> {
        if !self.listed(part, list)[index] {
            return None;
        }
        let items = part.listing.items(list);
        let shared =
            |index, definition: &Object| self.render_shared(part, list, format, index, definition);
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

    /// The part of rendering that is the same for every user.
    fn render_shared(
        &self,
        part: &ServerView,
        list: ListKind,
        format: ListFormat,
        index: usize,
        definition: &Object,
    ) -> Raw {
        let mut definition = definition.clone();
        definition.set("name", Raw::of(&self.names(part, list).exposed[index]));
        let tool = part.listing.tool(&part.listing.items(list)[index].key);
        if let Some(tool) = tool.filter(|_| list == ListKind::Tools && !part.listing.is_sign_in) {
            format.adapt_schemas(&mut definition, self.layout.spills);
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
    }

    /// Qualifies the URI in a member if necessary. Returns whether it did.
    pub fn qualify_member(
        &self,
        server: ServerId,
        object: &mut Object,
        name: &'static str,
    ) -> bool {
        let uri = object.string(name);
        let Some(qualified) = uri.and_then(|uri| self.qualify_if_needed(server, &uri)) else {
            return false;
        };
        object.set(name, Raw::of(&qualified));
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
