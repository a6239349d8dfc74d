//! Puts variables in place of secrets, and keeps the list of variables that the user has to set.

use std::collections::{HashMap, HashSet};

use super::RequiredVariable;
use super::discovery::{ClientDiscovery, FoundServer};
use crate::config::clients::variable_name;
use crate::config::diagnostic::quoted;
use crate::config::parse::{Environment, Node, NodeValue, Segment, Template, variables};
use crate::config::secrets::detection::{PLACEHOLDER, ValueContext, is_plain_name, secret_start};

/// The characters that may join variables, as in `${USER}:${PASSWORD}`, and are then no secret.
const JOINERS: &str = ":/@-_.,;= \"'";

/// Replaces the secrets in servers' entries with variables.
pub struct SecretExtractor<'a> {
    discovery: &'a ClientDiscovery,
    environment: &'a Environment,
    /// Every name that some entry uses.
    taken: HashSet<String>,
    /// The variable of each secret, so that one is set once.
    extracted: HashMap<String, String>,
    pub required: Vec<RequiredVariable>,
}

/// The value that a secret comes from, as the report describes it.
struct ValueOrigin<'a> {
    server: &'a FoundServer,
    /// Such as "`env.TOKEN` of `files` (file:line)".
    label: String,
    /// What its variables are named after.
    stem: &'a str,
}

impl<'a> SecretExtractor<'a> {
    pub fn new(
        servers: &[FoundServer],
        discovery: &'a ClientDiscovery,
        environment: &'a Environment,
    ) -> Self {
        let entries = servers.iter().map(|server| server.entry.to_json());
        let written = String::from_iter(entries.map(|entry| entry.to_string()));
        let taken = variables::names(&written).map(str::to_owned).collect();
        SecretExtractor {
            discovery,
            environment,
            taken,
            extracted: HashMap::new(),
            required: Vec::new(),
        }
    }

    /// The value at `path` in the server's entry, with variables in place of its secrets.
    pub fn extract_secrets(&mut self, server: &FoundServer, node: &Node, path: &[&str]) -> Node {
        match (&node.value, path) {
            (NodeValue::Map(_), _) => {
                let mut map = node.clone();
                for member in map.members_mut() {
                    member.node = self.extract_secrets(
                        server,
                        &member.node,
                        &[path, &[&member.key]].concat(),
                    );
                }
                map
            }
            (NodeValue::List(args), ["args"]) => {
                let (mut previous, mut extracted) = ("", Vec::new());
                for (arg, number) in args.iter().zip(1..) {
                    let text = arg.text().unwrap_or_default();
                    let (what, stem) =
                        (format!("argument {number}"), argument_stem(previous, text));
                    let context = ValueContext::Argument(previous);
                    extracted.push(self.scalar(server, arg, &what, stem, context));
                    previous = text;
                }
                node.with(extracted)
            }
            (NodeValue::List(items), _) => {
                let items = items
                    .iter()
                    .map(|item| self.extract_secrets(server, item, path));
                node.with(Vec::from_iter(items))
            }
            (NodeValue::Scalar(_), [.., key]) => {
                let context = match path {
                    ["env", _] => ValueContext::Env(key),
                    ["headers", _] => ValueContext::Header(key),
                    _ => ValueContext::Setting(key),
                };
                let stem = match path {
                    ["env", _] => key,
                    ["headers", _] if key.eq_ignore_ascii_case("authorization") => "token",
                    ["headers", _] => key.trim_start_matches("X-").trim_start_matches("x-"),
                    [.., "clientSecret"] => "client secret",
                    _ => key,
                };
                self.scalar(server, node, &quoted(&path.join(".")), stem, context)
            }
            _ => node.clone(),
        }
    }

    fn scalar(
        &mut self,
        server: &FoundServer,
        node: &Node,
        what: &str,
        stem: &str,
        context: ValueContext,
    ) -> Node {
        let location = self.discovery.cite(node.location);
        let origin = ValueOrigin {
            server,
            label: format!("{what} of {} ({location})", quoted(&server.name)),
            stem,
        };
        let first_new = self.required.len();
        let template = Template::parse(node.text().unwrap_or_default());
        let extracted = self.extract(template, context, false, &origin);
        let written = extracted.to_string();
        if !matches!(extracted.segments(), [Segment::Variable(_, None)]) {
            let is_from_here = |variable: &&mut RequiredVariable| variable.source == origin.label;
            for variable in self.required[first_new..].iter_mut().filter(is_from_here) {
                variable.source = format!("part of {}: {written}", origin.label);
            }
        }
        node.with(written)
    }

    /// Replaces the secret text of `template` with variables. With `is_secret`, that is all of it.
    fn extract(
        &mut self,
        template: Template,
        context: ValueContext,
        is_secret: bool,
        origin: &ValueOrigin,
    ) -> Template {
        let found = || secret_start(&flatten(&template, false), context);
        let start = is_secret.then_some(0).or_else(found);
        let has_secret_defaults =
            start.is_some() || secret_start(&flatten(&template, true), context).is_some();
        let has_variables = template.plain().is_none();
        let (mut extracted, mut public_bytes) = (Template::default(), start.unwrap_or(usize::MAX));
        for segment in template {
            match segment {
                Segment::Text(text) => {
                    let (public, secret) = text.split_at(public_bytes.min(text.len()));
                    public_bytes -= public.len();
                    let only_joins = has_variables && secret.chars().all(|c| JOINERS.contains(c));
                    let rest = if secret.is_empty() || only_joins || is_reference(secret) {
                        Segment::Text(secret.to_owned())
                    } else {
                        Segment::Variable(self.variable_for(secret, origin), None)
                    };
                    extracted.extend([Segment::Text(public.to_owned()), rest]);
                }
                Segment::Variable(name, default) => {
                    self.note_use(&name, default.is_some(), origin);
                    let default = default
                        .map(|default| self.extract(default, context, has_secret_defaults, origin));
                    extracted.extend([Segment::Variable(name, default)]);
                    public_bytes = public_bytes.saturating_sub(PLACEHOLDER.len_utf8());
                }
            }
        }
        extracted
    }

    /// The name of the variable for `secret`, which is chosen and listed the first time.
    fn variable_for(&mut self, secret: &str, origin: &ValueOrigin) -> String {
        if let Some(name) = self.extracted.get(secret) {
            return name.clone();
        }
        let server = variable_name(&origin.server.name);
        let mut wanted = variable_name(origin.stem);
        if !wanted.starts_with(&format!("{server}_")) {
            wanted = variable_name(&format!("{server} {}", origin.stem));
        }
        let numbered = (2..).map(|count| format!("{wanted}_{count}"));
        let mut names = [wanted.clone()].into_iter().chain(numbered);
        // One that is already set to something else would pass for it unnoticed.
        let is_free = |name: &String| {
            !self.taken.contains(name) && self.environment.get(name).is_none_or(|set| set == secret)
        };
        let name = names.find(is_free).unwrap_or_default();
        self.taken.insert(name.clone());
        self.extracted.insert(secret.to_owned(), name.clone());
        self.required.push(RequiredVariable {
            name: name.clone(),
            source: origin.label.clone(),
        });
        name
    }

    /// Lists a variable that the client's entry already used.
    fn note_use(&mut self, name: &str, has_default: bool, origin: &ValueOrigin) {
        let is_listed = self.required.iter().any(|listed| listed.name == name);
        if has_default || is_listed || ["HOME", "userDir"].contains(&name) {
            return;
        }
        let mut variables = origin.server.variables.iter();
        let known = variables.find(|(known, _)| known == name);
        let source = known.map_or("the client's environment", |(_, source)| source);
        self.required.push(RequiredVariable {
            name: name.to_owned(),
            source: format!("{source}, for {}", origin.label),
        });
    }
}

/// The template as one text, with a placeholder for each variable or, if wanted, its default.
fn flatten(template: &Template, uses_defaults: bool) -> String {
    let segments = template.segments().iter().map(|segment| match segment {
        Segment::Text(text) => text.clone(),
        Segment::Variable(_, Some(default)) if uses_defaults => flatten(default, true),
        Segment::Variable(..) => PLACEHOLDER.to_string(),
    });
    segments.collect()
}

/// Whether `text` is a literal `${NAME}`, which the server expands by itself.
fn is_reference(text: &str) -> bool {
    let template = Template::parse(text);
    matches!(template.segments(), [Segment::Variable(name, None)] if !name.contains(char::is_lowercase))
}

/// What to name an argument's variable after: the name before its secret, or else its option.
fn argument_stem<'t>(previous: &'t str, argument: &'t str) -> &'t str {
    let start = secret_start(argument, ValueContext::Argument(previous)).unwrap_or(0);
    let own = argument[..start].split(['=', ':']).next();
    let option = Some(previous).filter(|option| option.starts_with("--"));
    let mut names = own.into_iter().chain(option);
    names
        .find(|name| name.trim_start_matches('-').len() > 1 && is_plain_name(name))
        .unwrap_or("secret")
}
