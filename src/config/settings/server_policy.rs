//! `serverPolicy`: which servers may start at all.

mod url_glob;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use url::Url;
use wildmatch::WildMatch;

use self::url_glob::UrlGlob;
use crate::config::parse::values::non_blank;
use crate::config::parse::{ConfigSection, Field, keys};
use crate::policy::resolve_dots;

keys! {
    pub mod key {
        /// If given, a server must match one of these.
        ALLOW = "allow": List(&Section(&[filter_key::ALL]));
        /// A server that matches one of these never starts.
        DENY = "deny": List(&Section(&[filter_key::ALL]));
    }

    mod filter_key {
        /// A glob of the server's name.
        NAME = "name": Text;
        /// A glob of its program, alone or with its arguments.
        COMMAND = "command": Text;
        /// A glob of its URL.
        URL = "url": Text;
    }
}

/// The `allow` and `deny` lists of all files.
#[derive(Default)]
pub struct ServerPolicy {
    denied: Vec<ServerFilter>,
    /// Each file's `allow`, with its label. A server must be on all, so a later file only tightens.
    allowed: Vec<(String, Vec<ServerFilter>)>,
}

/// An entry of `allow` or `deny`. All of its parts must match.
struct ServerFilter {
    name: Option<WildMatch>,
    command: Option<WildMatch>,
    url: Option<UrlGlob>,
    written: String,
    label: String,
}

/// A server, as far as it can be read without its variables all being set.
struct ServerIdentity<'a> {
    name: &'a str,
    /// Each spelling of the program, alone and with the arguments.
    commands: Vec<String>,
    url: Option<Url>,
}

impl ServerPolicy {
    pub fn read(mut section: ConfigSection) -> ServerPolicy {
        let denied = section.all_items(key::DENY, filter);
        let label = |list: Field| list.key_label("is not on serverPolicy's allow list");
        let lists = section.layers(key::ALLOW).into_iter();
        let allowed = lists.map(|list| (label(list), list.list(filter))).collect();
        section.finish();
        ServerPolicy { denied, allowed }
    }

    /// The entries of `deny` and then of each `allow`, by which a reload detects a change.
    pub fn as_written(&self) -> Vec<Vec<String>> {
        let allowed = self.allowed.iter().map(|(_, list)| list);
        let lists = [&self.denied].into_iter().chain(allowed);
        let written = |filter: &ServerFilter| filter.written.clone();
        Vec::from_iter(lists.map(|list| list.iter().map(written).collect()))
    }

    /// Why the server of this entry may not start. The cause quotes the policy, never the entry.
    pub fn blocks(&self, entry: Field) -> Option<String> {
        if self.denied.is_empty() && self.allowed.is_empty() {
            return None;
        }
        let server = ServerIdentity::of(entry);
        let denies = |filter: &&ServerFilter| filter.matches(&server, UrlGlob::may_match);
        if let Some(filter) = self.denied.iter().find(denies) {
            return Some(format!("serverPolicy denies {}", filter.label));
        }
        let admits = |filter: &ServerFilter| filter.matches(&server, UrlGlob::surely_matches);
        let mut lists = self.allowed.iter();
        let (label, _) = lists.find(|(_, list)| !list.iter().any(admits))?;
        Some(format!("it {label}"))
    }
}

fn filter(field: Field) -> Option<ServerFilter> {
    let mut entry = ConfigSection::of(field)?;
    let parts @ [name, command, url] =
        [filter_key::NAME, filter_key::COMMAND, filter_key::URL].map(|key| entry.get(key));
    let part = |part: Field| format!("{} {}", part.name, part.as_written().unwrap_or_default());
    let written = parts.into_iter().flatten().map(part).join(", ");
    if !entry.finish() && written.is_empty() {
        field.report_key("an entry of `serverPolicy` needs a `name`, a `command` or a `url`");
    }
    let name = name.and_then(non_blank);
    Some(ServerFilter {
        name: name.map(|text| WildMatch::new(text.trim())),
        command: command.and_then(command_glob),
        url: url.and_then(|url| url.parse(UrlGlob::parse)),
        label: field.label(&written),
        written,
    })
}

fn command_glob(field: Field) -> Option<WildMatch> {
    let text = non_blank(field)?.trim().to_owned();
    let (program, arguments) = text.split_at(text.find(' ').unwrap_or(text.len()));
    let relative = ["./", "../", "~/"];
    if !relative.iter().any(|start| program.starts_with(start)) {
        return Some(WildMatch::new(&text));
    }
    let program = resolve_dots(&field.resolve(program)?.to_string_lossy());
    Some(WildMatch::new(&format!("{program}{arguments}")))
}

impl ServerFilter {
    fn matches(&self, server: &ServerIdentity, url_matches: fn(&UrlGlob, &Url) -> bool) -> bool {
        let runs = |glob: &WildMatch| server.commands.iter().any(|command| glob.matches(command));
        let url = server.url.as_ref();
        let contacts = |glob| url.is_some_and(|url| url_matches(glob, url));
        let names = |glob: &WildMatch| glob.matches(server.name);
        self.name.as_ref().is_none_or(names)
            && self.command.as_ref().is_none_or(runs)
            && self.url.as_ref().is_none_or(contacts)
    }
}

impl<'a> ServerIdentity<'a> {
    fn of(entry: Field<'a>) -> ServerIdentity<'a> {
        let text = |key| entry.member(key)?.peek_text();
        let args = entry.member("args").map(|list| list.list(Field::peek_text));
        let args = args.unwrap_or_default().join(" ");
        let programs = text("command").map_or(Vec::new(), |command| programs(entry, &command));
        let lines = programs.iter().map(|program| format!("{program} {args}"));
        ServerIdentity {
            name: entry.name,
            commands: lines.chain(programs.iter().cloned()).collect(),
            url: text("url").and_then(|url| Url::parse(&url).ok()),
        }
    }
}

/// The program's path, the file that this leads to, and the base names of both.
fn programs(entry: Field, command: &str) -> Vec<String> {
    let path = if command.contains('/') {
        entry.resolve(command)
    } else {
        in_path(entry, command)
    };
    let real = path.as_ref().and_then(|path| path.canonicalize().ok());
    let paths = path.iter().chain(&real);
    let paths = Vec::from_iter(paths.map(|path| resolve_dots(&path.to_string_lossy())));
    let names = paths.iter().map(String::as_str).chain([command]);
    let names = names.filter_map(|path| Path::new(path).file_name()?.to_str());
    names.map(str::to_owned).chain(paths.clone()).collect()
}

/// Looks a program up in the `PATH` that the process would get.
fn in_path(entry: Field, name: &str) -> Option<PathBuf> {
    let own = entry.member("env").and_then(|env| env.member("PATH"));
    let own = own.and_then(Field::peek_text);
    let inherited = entry.reader.environment.get("PATH");
    let folders = std::env::split_paths(own.as_deref().map(OsStr::new).or(inherited)?);
    let mut found = folders.map(|folder| entry.document.folder.join(folder).join(name));
    found.find(|path| path.is_file())
}
