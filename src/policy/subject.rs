//! What a decision is about.

use super::PatternTarget;
use crate::protocol::Raw;

/// The tool, prompt or resource that is listed or called, by its original names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    pub server: &'a str,
    /// `None` for prompts and resources.
    pub tool: Option<&'a str>,
    pub annotations: Option<&'a Raw>,
    pub uri: Option<&'a str>,
}

impl<'a> Subject<'a> {
    pub fn target(self) -> PatternTarget<'a> {
        let Subject { server, tool, .. } = self;
        PatternTarget { server, tool }
    }
}
