//! `${VAR}`, `${env:VAR}`, `${VAR:-default}` and `${userDir}` in values. `$${` is a literal `${`.

mod template;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use self::template::{Segment, Template};
use crate::config::diagnostic::{quoted, suggestion};
use crate::config::model::USER_DIR;

const USER_DIR_NAME: &str = "userDir";

/// The variables that a configuration can use.
pub struct Environment(HashMap<OsString, OsString>);

impl Environment {
    pub fn from_process() -> Environment {
        std::env::vars_os().collect()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// The path in a variable that is not empty.
    pub fn folder(&self, name: &str) -> Option<PathBuf> {
        Some(self.get(name).filter(|path| !path.is_empty())?.into())
    }

    /// The path with the home folder in place of its leading `~`, if it has one and `HOME` is set.
    pub fn in_home(&self, path: &str) -> Option<PathBuf> {
        let rest = Path::new(path).strip_prefix("~").ok()?;
        Some(Path::new(self.get("HOME")?).join(rest))
    }

    /// The names and values of the variables with this prefix that hold text.
    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.0.iter();
        let texts = variables.filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        texts.filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty())
    }
}

impl<T: Into<OsString>> FromIterator<(T, T)> for Environment {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(variables: I) -> Self {
        let variables = variables.into_iter();
        Environment(variables.map(|(k, v)| (k.into(), v.into())).collect())
    }
}

/// Why a value cannot be expanded. Its message continues from the setting's name.
#[derive(Debug, thiserror::Error)]
pub enum ExpandError {
    #[error("uses the variable {}, which is not set{hint}", quoted(.name))]
    Unset { name: String, hint: String },
    #[error("uses the variable {}, which is not UTF-8", quoted(.name))]
    NotText { name: String },
    #[error(
        "has a `${{` that starts no `${{NAME}}` or `${{NAME:-default}}`; write `$${{` for a literal `${{`"
    )]
    Malformed,
}

/// Expands `text`, telling `used` each variable's name and value. A value is never expanded in
/// its turn, but a default is. An unset variable leaves its name in the text.
pub fn expand(
    text: &str,
    environment: &Environment,
    used: impl Fn(&str, &str),
) -> (String, Vec<ExpandError>) {
    let mut expanded = String::new();
    let mut errors = Vec::new();
    // A default that applies goes before the rest of its text, so the next piece is the last.
    let mut segments = vec![text];
    while let Some(segment) = segments.pop() {
        let Some((before, after)) = segment.split_once("${") else {
            expanded.push_str(segment);
            continue;
        };
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            segments.push(after);
            continue;
        }
        let Some((reference, rest)) = Reference::parse(after) else {
            errors.push(ExpandError::Malformed);
            break;
        };
        segments.push(rest);
        let name = reference.name;
        match (environment.get(name).map(OsStr::to_str), reference.default) {
            _ if reference.is_user_dir => expanded.push_str(USER_DIR),
            (None | Some(Some("")), Some(default)) => segments.push(default),
            (Some(Some(value)), _) => {
                used(name, value);
                expanded.push_str(value);
            }
            (Some(None), _) => errors.push(ExpandError::NotText { name: name.into() }),
            (None, None) => {
                expanded.push_str(name);
                let names = environment.0.keys().filter_map(|name| name.to_str());
                errors.push(ExpandError::Unset {
                    name: name.into(),
                    hint: suggestion(name, names.chain([USER_DIR_NAME])),
                });
            }
        }
    }
    (expanded, errors)
}

/// The variables that `text` may read, in defaults too.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("${").filter_map(|(at, _)| {
        let after = Some(&text[at + 2..]).filter(|_| !text[..at].ends_with('$'))?;
        let (reference, _) = Reference::parse(after)?;
        (!reference.is_user_dir).then_some(reference.name)
    })
}

/// One `${NAME}` or `${NAME:-default}`.
struct Reference<'a> {
    name: &'a str,
    default: Option<&'a str>,
    is_user_dir: bool,
}

impl<'a> Reference<'a> {
    const MAX_DEPTH: usize = 8;

    /// Reads what follows a `${`, and returns the text after its `}` too.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let mut depth = 1;
        let (end, _) = text.match_indices(['{', '}']).find(|&(_, brace)| {
            depth = if brace == "{" { depth + 1 } else { depth - 1 };
            depth == 0 || depth > Self::MAX_DEPTH
        })?;
        let (inside, rest) = (&text[..end], text[end..].strip_prefix('}')?);
        let (written, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        let reference = Reference {
            name: written.strip_prefix("env:").unwrap_or(written),
            default,
            is_user_dir: written == USER_DIR_NAME,
        };
        is_variable_name(reference.name).then_some((reference, rest))
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
