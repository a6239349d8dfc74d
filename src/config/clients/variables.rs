//! Translates each client's variables into the gateway's. What is plain text to the client stays
//! plain text, except that an included file can use the gateway's own variables too.

use std::cell::RefCell;
use std::ffi::OsStr;

use super::{ClientApp, ClientContext, ServerGroup, variable_name};
use crate::config::diagnostic::{Diagnostic, Location, quoted_redacted};
use crate::config::parse::variables::is_variable_name;
use crate::config::parse::{Segment, Template};

/// The variables of VS Code that need a running editor.
const EDITOR_VARIABLES: &[&str] = &[
    "command:",
    "config:",
    "workspaceFolder:",
    "file",
    "relativeFile",
    "execPath",
    "extensionInstallFolder:",
];

/// Translates the values of one server, and collects the variables and blockers in them.
pub struct VariableTranslator<'a> {
    pub group: &'a ServerGroup<'a>,
    pub context: &'a ClientContext<'a>,
    pub variables: RefCell<Vec<(String, String)>>,
    pub blockers: RefCell<Vec<Diagnostic>>,
}

impl<'a> VariableTranslator<'a> {
    pub fn new(group: &'a ServerGroup<'a>, context: &'a ClientContext<'a>) -> Self {
        VariableTranslator {
            group,
            context,
            variables: RefCell::default(),
            blockers: RefCell::default(),
        }
    }

    /// Records why the server cannot run here as it does in its client.
    pub fn block(&self, location: Location, cause: impl Into<String>) {
        self.blockers.borrow_mut().push(location.error(cause));
    }

    pub fn translate(&self, written: &str, location: Location) -> Template {
        let client = self.group.client;
        if client == Some(ClientApp::Codex)
            || client == Some(ClientApp::ClaudeDesktop) && !self.context.is_included
        {
            return Template::text(written);
        }
        let (mut template, mut rest) = (Template::default(), written);
        while let Some((before, after)) = rest.split_once('$') {
            let found = match after.strip_prefix('{') {
                Some(inside) => self.braced(inside, location),
                None => self.bare(before, after),
            };
            let (segment, after) = found.unwrap_or((Template::text("$"), after));
            template.extend(Template::text(before).into_iter().chain(segment));
            rest = after;
        }
        template.extend(Template::text(rest));
        template
    }

    /// Translates what follows a `${`.
    fn braced<'t>(&self, text: &'t str, location: Location) -> Option<(Template, &'t str)> {
        let client = self.group.client;
        let known = text.split_once('}').and_then(|(name, rest)| {
            let value = match client {
                Some(ClientApp::Gemini) => None,
                Some(ClientApp::Windsurf) => self.file(name),
                _ => self.editor_variable(name, location),
            };
            Some((value?, rest))
        });
        let is_clients = matches!(
            client,
            None | Some(ClientApp::ClaudeCode | ClientApp::Gemini)
        ) || text.starts_with("env:");
        let variable = Template::leading_variable(text);
        let found = known.or(variable.filter(|(variable, _)| is_clients || self.is_ours(variable)));
        if found.is_none() && client.is_none() {
            let cause =
                "a `${` starts no `${NAME}` or `${NAME:-default}`; write `$${` for a literal `${`";
            self.block(location, cause);
        }
        found
    }

    /// Whether the gateway can fill in the variable. Any other is for a shell, or for `mcp-remote`.
    fn is_ours(&self, variable: &Template) -> bool {
        let [Segment::Variable(name, default)] = variable.segments() else {
            return false;
        };
        let is_set = name == "userDir" || self.context.environment.get(name).is_some();
        self.context.is_included && (is_set || default.is_some())
    }

    /// Translates what follows any other `$`.
    fn bare<'t>(&self, before: &str, text: &'t str) -> Option<(Template, &'t str)> {
        let has_escapes = self.group.client.is_none() || self.context.is_included;
        if let Some(rest) = text.strip_prefix("${").filter(|_| has_escapes) {
            return Some((Template::text("${"), rest));
        }
        if self.group.client != Some(ClientApp::Gemini) {
            return None;
        }
        // Gemini CLI leaves an unset `$name` as it is, and so `pa$word` keeps its meaning.
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, rest) = text.split_at(end.unwrap_or(text.len()));
        let looks_meant =
            !name.contains(char::is_lowercase) && !before.ends_with(char::is_alphanumeric);
        let is_set = self.context.environment.get(name).is_some();
        (is_variable_name(name) && (is_set || looks_meant))
            .then(|| (Template::variable(name), rest))
    }

    fn editor_variable(&self, name: &str, location: Location) -> Option<Template> {
        let workspace = &self.group.workspace;
        let path = |path: &OsStr| Template::text(&path.to_string_lossy());
        let is_editors = EDITOR_VARIABLES.iter().any(|start| name.starts_with(start));
        match name {
            "userHome" => Some(Template::variable("HOME")),
            "workspaceFolder" | "workspaceRoot" => Some(path(workspace.as_os_str())),
            "workspaceFolderBasename" => workspace.file_name().map(path),
            "pathSeparator" | "/" => Some(Template::text("/")),
            _ if is_editors && self.group.client == Some(ClientApp::VsCode) => {
                let name = quoted_redacted(name);
                let cause = format!("only VS Code can fill in its variable {name}");
                self.block(location, cause);
                None
            }
            _ => Some(self.input(name.strip_prefix("input:")?)),
        }
    }

    /// The variable that replaces `${input:ID}`. VS Code asks for that value once and stores it
    /// privately.
    fn input(&self, id: &str) -> Template {
        let name = variable_name(&format!("input {id}"));
        let mut inputs = self.group.owner.items_of("inputs").iter();
        let input = inputs.find(|input| input.text_of("id") == Some(id));
        let open = input.filter(|input| input.text_of("password") != Some("true"));
        let default = open.and_then(|input| input.text_of("default"));
        let default = default.filter(|text| !text.contains(['{', '}']));
        let source = format!("what you entered in VS Code for the input `{id}`");
        self.variables.borrow_mut().push((name.clone(), source));
        Template::from_iter([Segment::Variable(name, default.map(Template::text))])
    }

    /// The variable that replaces Windsurf's `${file:PATH}`.
    fn file(&self, name: &str) -> Option<Template> {
        let path = name.strip_prefix("file:")?;
        let name = variable_name(name);
        let source = format!("the contents of {path}");
        self.variables.borrow_mut().push((name.clone(), source));
        Some(Template::variable(&name))
    }
}
