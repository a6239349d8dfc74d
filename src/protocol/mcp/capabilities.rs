//! What clients and servers declare, reduced to what the gateway acts on.

use std::ops::{BitAnd, BitOr};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Era;
use crate::protocol::json::{Object, Raw};
use crate::protocol::jsonrpc::Method;

pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";
const APPS_SETTINGS: &str = r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#;

/// A client's capabilities as a set of flags, small enough to travel in a sealed session id. Since
/// sessions store them, the flags' values must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientCapabilities(pub u16);

impl ClientCapabilities {
    pub const NONE: Self = Self(0);
    pub const FORM: Self = Self(1);
    pub const URL: Self = Self(1 << 1);
    pub const SAMPLING: Self = Self(1 << 2);
    pub const SAMPLING_TOOLS: Self = Self(1 << 3);
    pub const SAMPLING_CONTEXT: Self = Self(1 << 4);
    pub const ROOTS: Self = Self(1 << 5);
    pub const TASKS: Self = Self(1 << 6);
    pub const APPS: Self = Self(1 << 7);

    pub const ELICITATION: Self = Self(Self::FORM.0 | Self::URL.0);
    pub const ALL_SAMPLING: Self =
        Self(Self::SAMPLING.0 | Self::SAMPLING_TOOLS.0 | Self::SAMPLING_CONTEXT.0);
    pub const EXTENSIONS: Self = Self(Self::TASKS.0 | Self::APPS.0);

    pub fn read(declared: &Object) -> Self {
        let member = |of: &Object, name, flag: Self| flag.only_if(of.get_non_null(name).is_some());
        let mut flags = member(declared, "roots", Self::ROOTS);
        if let Some(modes) = declared.object("elicitation") {
            let url = member(&modes, "url", Self::URL);
            // Before there were modes, an empty object meant forms.
            let form = Self::FORM.only_if(url == Self::NONE) | member(&modes, "form", Self::FORM);
            flags = flags | url | form;
        }
        if let Some(sampling) = declared.object("sampling") {
            flags = flags | Self::SAMPLING | member(&sampling, "tools", Self::SAMPLING_TOOLS);
            flags = flags | member(&sampling, "context", Self::SAMPLING_CONTEXT);
        }
        if let Some(extensions) = declared.object("extensions") {
            flags = flags | member(&extensions, TASKS_EXTENSION, Self::TASKS);
            flags = flags | member(&extensions, APPS_EXTENSION, Self::APPS);
        }
        flags
    }

    /// The `capabilities` object that declares these flags to a server.
    pub fn to_raw(self, era: Era) -> Raw {
        // Every modern request declares one of these, so each is made once and never freed.
        static MODERN: [OnceLock<&str>; 256] = [const { OnceLock::new() }; 256];
        let (Era::Modern, Some(known)) = (era, MODERN.get(usize::from(self.0))) else {
            return self.declare(era);
        };
        let leak = || &*self.declare(era).json().unwrap_or("{}").to_owned().leak();
        Raw::literal(known.get_or_init(leak))
    }

    fn declare(self, era: Era) -> Raw {
        let mut declared = Object::new();
        let mut declare = |flag, path: &[&'static str], json| {
            if self.has(flag) {
                set_at(&mut declared, path, Raw::literal(json));
            }
        };
        declare(Self::FORM, &["elicitation", "form"], "{}");
        declare(Self::URL, &["elicitation", "url"], "{}");
        declare(Self::SAMPLING, &["sampling"], "{}");
        declare(Self::SAMPLING_TOOLS, &["sampling", "tools"], "{}");
        declare(Self::SAMPLING_CONTEXT, &["sampling", "context"], "{}");
        declare(Self::ROOTS, &["roots"], "{}");
        declare(Self::TASKS, &["extensions", TASKS_EXTENSION], "{}");
        declare(Self::APPS, &["extensions", APPS_EXTENSION], APPS_SETTINGS);
        if era == Era::Legacy {
            declare(Self::ROOTS, &["roots", "listChanged"], "true");
            // Only the gateway's own handshake is legacy, and it holds such tasks itself.
            for (flag, kind, method) in [
                (Self::FORM, "elicitation", "create"),
                (Self::SAMPLING, "sampling", "createMessage"),
            ] {
                declare(flag, &["tasks", "cancel"], "{}");
                declare(flag, &["tasks", "requests", kind, method], "{}");
            }
        }
        declared.to_raw()
    }

    /// What a client must have declared to be sent this request, or `None` if it is not an input request.
    pub fn needed_for(method: Method, params: &Object) -> Option<Self> {
        match method {
            Method::Elicit if params.string("mode").as_deref() == Some("url") => Some(Self::URL),
            Method::Elicit => Some(Self::FORM),
            Method::Sample => {
                let has_tools = params.get_non_null("tools").is_some();
                Some(Self::SAMPLING | Self::SAMPLING_TOOLS.only_if(has_tools))
            }
            Method::ListRoots => Some(Self::ROOTS),
            _ => None,
        }
    }

    pub fn has(self, flags: Self) -> bool {
        self & flags == flags
    }

    pub fn without(self, flags: Self) -> Self {
        Self(self.0 & !flags.0)
    }

    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// The capability's name in a message for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::FORM => "elicitation",
            Self::URL => "elicitation in URL mode",
            Self::ROOTS => "roots",
            Self::SAMPLING => "sampling",
            Self::TASKS => TASKS_EXTENSION,
            _ => "sampling with tools",
        }
    }
}

/// Sets the member at `path`, and adds the objects on the way to it.
fn set_at(object: &mut Object, path: &[&'static str], value: Raw) {
    match path {
        [] => {}
        [name] => object.set(*name, value),
        [name, rest @ ..] => object.edit(name, |inner| set_at(inner, rest, value)),
    }
}

impl BitOr for ClientCapabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for ClientCapabilities {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What a server has declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerCapabilities {
    pub tools: bool,
    pub prompts: bool,
    pub resources: bool,
    pub subscribe: bool,
    pub list_changed: bool,
    pub completions: bool,
    pub logging: bool,
    /// Whether it has the tasks of 2025-11-25, which the client asks for.
    pub legacy_tasks: bool,
    pub list_tasks: bool,
    /// Whether it has the tasks extension, in which the server decides what becomes a task.
    pub modern_tasks: bool,
}

impl ServerCapabilities {
    pub fn read(declared: &Object, era: Era) -> Self {
        let has = |path: &[&str]| {
            let mut value = declared.get_non_null(path.first()?).cloned()?;
            for name in &path[1..] {
                value = value.object()?.get_non_null(name).cloned()?;
            }
            (!value.is("false")).then_some(())
        };
        let has = |path: &[&str]| has(path).is_some();
        let lists = ["tools", "prompts", "resources"];
        ServerCapabilities {
            tools: has(&["tools"]),
            prompts: has(&["prompts"]),
            resources: has(&["resources"]),
            subscribe: has(&["resources", "subscribe"]),
            list_changed: lists.iter().any(|list| has(&[list, "listChanged"])),
            completions: has(&["completions"]),
            logging: has(&["logging"]),
            legacy_tasks: era == Era::Legacy && has(&["tasks", "requests", "tools", "call"]),
            list_tasks: era == Era::Legacy && has(&["tasks", "list"]),
            modern_tasks: era == Era::Modern && has(&["extensions", TASKS_EXTENSION]),
        }
    }

    /// What the gateway declares. Servers come and go, so the core is declared whatever they have.
    pub fn of_gateway(era: Era, has_tasks: bool) -> Raw {
        let mut declared = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"subscribe": true, "listChanged": true},
            "completions": {},
            "logging": {},
        });
        if has_tasks && era == Era::Legacy {
            declared["tasks"] =
                json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
        }
        declared["extensions"][APPS_EXTENSION] = json!({});
        if has_tasks && era == Era::Modern {
            declared["extensions"][TASKS_EXTENSION] = json!({});
        }
        Raw::of(&declared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_set_of_client_capabilities_survives_being_declared() {
        for flags in (0..256).map(ClientCapabilities) {
            let sampling = flags & ClientCapabilities::ALL_SAMPLING;
            let implied = ClientCapabilities::SAMPLING.only_if(sampling.0 != 0);
            let declared = flags.to_raw(Era::Modern).object().unwrap();
            assert_eq!(ClientCapabilities::read(&declared), flags | implied);
        }
    }

    #[test]
    fn bare_elicitation_means_forms() {
        let declared = Raw::literal(r#"{"elicitation":{}}"#).object().unwrap();
        assert_eq!(
            ClientCapabilities::read(&declared),
            ClientCapabilities::FORM
        );
    }
}
