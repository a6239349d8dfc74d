//! The four lists that an MCP server can offer.

use crate::protocol::{Method, ServerCapabilities};

/// Which of a server's lists is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    #[strum(serialize = "resourceTemplates")]
    Templates,
}

impl ListKind {
    pub const ALL: [ListKind; 4] = [
        ListKind::Tools,
        ListKind::Prompts,
        ListKind::Resources,
        ListKind::Templates,
    ];

    pub fn method(self) -> Method {
        match self {
            ListKind::Tools => Method::ListTools,
            ListKind::Prompts => Method::ListPrompts,
            ListKind::Resources => Method::ListResources,
            ListKind::Templates => Method::ListTemplates,
        }
    }

    /// The notification that says that this list has changed.
    pub fn changed(self) -> Method {
        match self {
            ListKind::Tools => Method::ToolsChanged,
            ListKind::Prompts => Method::PromptsChanged,
            ListKind::Resources | ListKind::Templates => Method::ResourcesChanged,
        }
    }

    /// The member of the result that holds the items.
    pub fn member(self) -> &'static str {
        self.into()
    }

    /// The member that identifies an item.
    pub fn key(self) -> &'static str {
        match self {
            ListKind::Tools | ListKind::Prompts => "name",
            ListKind::Resources => "uri",
            ListKind::Templates => "uriTemplate",
        }
    }

    pub fn is_offered(self, capabilities: ServerCapabilities) -> bool {
        match self {
            ListKind::Tools => capabilities.tools,
            ListKind::Prompts => capabilities.prompts,
            ListKind::Resources | ListKind::Templates => capabilities.resources,
        }
    }
}
