//! What follows from one listing under one configuration, whoever asks: its exposed names, the
//! rules that name its tools, and its definitions as they go out. Every view of it shares these.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Layout, List, Listing, ServerId};
use crate::policy::RuleId;
use crate::protocol::{Era, Raw};

/// Each member is made when first asked for. Arrays have the tools, then the prompts.
pub struct Section {
    layout: Weak<Layout>,
    /// Whether the server is served under its own names.
    is_bare: bool,
    names: [OnceLock<Names>; 2],
    rules: Vec<OnceLock<Vec<RuleId>>>,
    presented: [[OnceLock<Vec<Raw>>; 2]; 2],
}

/// The sections of one listing.
#[derive(Default)]
pub struct Sections(Mutex<Vec<Arc<Section>>>);

pub struct Names {
    /// By place in the listing.
    pub exposed: Vec<String>,
    /// The places, in the order of their names.
    sorted: Vec<usize>,
}

impl Listing {
    pub(super) fn section(&self, layout: &Arc<Layout>, is_bare: bool) -> Arc<Section> {
        let mut sections = self.sections.0.lock();
        let fits = |section: &&Arc<Section>| {
            section.is_bare == is_bare && section.layout.as_ptr() == Arc::as_ptr(layout)
        };
        if let Some(section) = sections.iter().find(fits) {
            return section.clone();
        }
        let tools = self.items(List::Tools).iter();
        let section = Arc::new(Section {
            layout: Arc::downgrade(layout),
            is_bare,
            names: Default::default(),
            rules: tools.map(|_| OnceLock::new()).collect(),
            presented: Default::default(),
        });
        sections.retain(|section| section.layout.strong_count() > 0);
        sections.push(section.clone());
        section
    }
}

impl Section {
    pub fn names(&self, list: List, exposed: impl FnOnce() -> Vec<String>) -> &Names {
        self.names[list as usize].get_or_init(|| {
            let exposed = exposed();
            let mut sorted: Vec<_> = (0..exposed.len()).collect();
            sorted.sort_by_key(|place| &exposed[*place]);
            Names { exposed, sorted }
        })
    }

    /// The rules that single out the tool at `place`.
    pub fn rules(&self, layout: &Layout, server: ServerId, place: usize, tool: &str) -> &[RuleId] {
        self.rules[place].get_or_init(|| layout.rules_naming(server, tool))
    }

    pub fn presented(&self, list: List, era: Era, all: impl FnOnce() -> Vec<Raw>) -> &[Raw] {
        self.presented[list as usize][era as usize].get_or_init(all)
    }
}

impl Names {
    /// The places of the items that would have this name, in their order.
    pub fn places_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let name_at = |place: &usize| self.exposed[*place].as_str();
        let first = self.sorted.partition_point(|place| name_at(place) < name);
        let onward = self.sorted[first..].iter().copied();
        onward.take_while(move |place| name_at(place) == name)
    }
}
