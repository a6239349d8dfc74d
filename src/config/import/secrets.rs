//! Puts variables in place of secrets, and keeps the list of variables that the user has to set.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Variable;
use super::gather::{Found, Gathered};
use super::suspects::{self, Holder, VARIABLE};
use crate::config::dialect::variable_name;
use crate::config::document::{Entry, Node, Value};
use crate::config::mistake::{quoted, quoted_stray};
use crate::config::short_options::CommandLine;
use crate::config::variables::{self, Environment, Piece, Template};

pub struct Variables<'a> {
    gathered: &'a Gathered,
    environment: &'a Environment,
    /// Every name that some entry uses.
    taken: HashSet<String>,
    /// The variable of each secret, so that one is set once.
    lifted: HashMap<String, String>,
    list: Vec<Variable>,
}

/// A value, as the user is told of it.
struct Spot<'a> {
    server: &'a Found,
    /// Such as "`env.TOKEN` of `files` (file:line)".
    label: String,
    /// What its variables are named after.
    stem: &'a str,
}

impl<'a> Variables<'a> {
    pub fn new(servers: &[Found], gathered: &'a Gathered, environment: &'a Environment) -> Self {
        let written = String::from_iter(
            servers
                .iter()
                .map(|server| server.entry.to_json().to_string()),
        );
        let taken = variables::names(&written).map(str::to_owned).collect();
        Variables {
            gathered,
            environment,
            taken,
            lifted: HashMap::new(),
            list: Vec::new(),
        }
    }

    pub fn into_list(self) -> Vec<Variable> {
        self.list
    }

    pub fn lift_secrets(&mut self, server: &Found) -> Node {
        self.walk(server, &server.entry, &[])
    }

    fn walk(&mut self, server: &Found, node: &Node, path: &[&str]) -> Node {
        node.with(match (&node.value, path) {
            (Value::Map(members), _) => {
                let member = |member: &Entry| Entry {
                    node: self.walk(server, &member.node, &[path, &[&member.key]].concat()),
                    ..member.clone()
                };
                Value::Map(members.iter().map(member).collect())
            }
            (Value::List(args), ["args"]) => {
                let mut next = CommandLine::of(server.entry.text_of("command").unwrap_or_default());
                let arg = |(at, arg): (usize, &Node)| {
                    let (line, text) = (next, args[at].text().unwrap_or_default());
                    next = line.after(text);
                    let what = format!("argument {}", at + 1);
                    let stem = argument_stem(line, text);
                    arg.with(self.scalar(server, arg, &what, stem, Holder::Argument(line)))
                };
                Value::List(args.iter().enumerate().map(arg).collect())
            }
            (Value::List(items), _) => Value::List(
                items
                    .iter()
                    .map(|item| self.walk(server, item, path))
                    .collect(),
            ),
            (Value::Scalar(_), [.., key]) => {
                let (holder, stem) = match path {
                    ["env", _] => (Holder::Variable(key), *key),
                    ["headers", _] if key.eq_ignore_ascii_case("authorization") => {
                        (Holder::Header(key), "token")
                    }
                    ["headers", _] => (
                        Holder::Header(key),
                        key.trim_start_matches("X-").trim_start_matches("x-"),
                    ),
                    ["url"] => (Holder::Setting(key), "url secret"),
                    [.., "clientSecret"] => (Holder::Setting(key), "client secret"),
                    _ => (Holder::Setting(key), *key),
                };
                self.scalar(server, node, &quoted(&path.join(".")), stem, holder)
            }
            (other, _) => other.clone(),
        })
    }

    fn scalar(
        &mut self,
        server: &Found,
        node: &Node,
        what: &str,
        stem: &str,
        holder: Holder,
    ) -> Value {
        let label = format!(
            "{what} of {} ({})",
            quoted(&server.name),
            self.gathered.cite(node.place)
        );
        let spot = Spot {
            server,
            label,
            stem,
        };
        let first_new = self.list.len();
        let lifted = self.lift(
            Template::parse(node.text().unwrap_or_default()),
            holder,
            false,
            &spot,
        );
        let written = lifted.to_string();
        if !matches!(lifted.pieces(), [Piece::Variable(_, None)]) {
            let is_lifted = |variable: &&mut Variable| variable.source == spot.label;
            for variable in self.list[first_new..].iter_mut().filter(is_lifted) {
                variable.source = format!("part of {}: {written}", spot.label);
            }
        }
        Value::Scalar(written.into())
    }

    fn lift(
        &mut self,
        template: Template,
        holder: Holder,
        is_secret: bool,
        spot: &Spot,
    ) -> Template {
        let flat = String::from_iter(template.pieces().iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable(..) => VARIABLE.to_string(),
        }));
        let suspects = match is_secret {
            true => Vec::from_iter(Some(0..flat.len())),
            false => suspects::find(&flat, holder),
        };
        let (mut lifted, mut start) = (Template::default(), 0);
        for piece in template {
            match piece {
                Piece::Text(text) => {
                    lifted.extend(self.lift_text(
                        &flat,
                        start..start + text.len(),
                        &suspects,
                        spot,
                    ));
                    start += text.len();
                }
                Piece::Variable(name, default) => {
                    self.note_use(&name, default.is_some(), spot);
                    let is_secret = suspects.iter().any(|suspect| suspect.contains(&start));
                    let default =
                        default.map(|default| self.lift(default, holder, is_secret, spot));
                    lifted.extend([Piece::Variable(name, default)]);
                    start += 1;
                }
            }
        }
        lifted
    }

    fn lift_text(
        &mut self,
        flat: &str,
        text: Range<usize>,
        suspects: &[Range<usize>],
        spot: &Spot,
    ) -> Vec<Piece> {
        let (mut pieces, mut done) = (Vec::new(), text.start);
        for suspect in suspects {
            let part = suspect.start.max(text.start)..suspect.end.min(text.end);
            let secret = flat.get(part.clone()).unwrap_or_default();
            // What only joins two variables is no secret, nor is a `${NAME}` that the server expands.
            let only_joins = part != *suspect && !secret.contains(char::is_alphanumeric);
            let is_name = matches!(Template::parse(secret).pieces(), [Piece::Variable(name, None)] if !name.contains(char::is_lowercase));
            if !(secret.is_empty() || only_joins || is_name) {
                pieces.push(Piece::Text(flat[done..part.start].to_owned()));
                pieces.push(Piece::Variable(self.variable_for(secret, spot), None));
                done = part.end;
            }
        }
        pieces.push(Piece::Text(flat[done..text.end].to_owned()));
        pieces
    }

    fn variable_for(&mut self, secret: &str, spot: &Spot) -> String {
        if let Some(name) = self.lifted.get(secret) {
            return name.clone();
        }
        let (server, stem) = (variable_name(&spot.server.name), variable_name(spot.stem));
        let wanted = match stem.starts_with(&format!("{server}_")) {
            true => stem,
            false => variable_name(&format!("{server} {}", spot.stem)),
        };
        let mut names = [wanted.clone()]
            .into_iter()
            .chain((2..).map(|count| format!("{wanted}_{count}")));
        // One that is already set to something else would pass for it unnoticed.
        let is_free = |name: &String| {
            !self.taken.contains(name) && self.environment.get(name).is_none_or(|set| set == secret)
        };
        let name = names.find(is_free).unwrap_or_default();
        self.taken.insert(name.clone());
        self.lifted.insert(secret.to_owned(), name.clone());
        self.list.push(Variable {
            name: name.clone(),
            source: spot.label.clone(),
        });
        name
    }

    /// A variable that the client's entry used already.
    fn note_use(&mut self, name: &str, has_default: bool, spot: &Spot) {
        let is_listed = self.list.iter().any(|listed| listed.name == name);
        if has_default || is_listed || ["HOME", "userDir"].contains(&name) {
            return;
        }
        let known = spot
            .server
            .variables
            .iter()
            .find(|(known, _)| known == name);
        let source = known.map_or("the client's environment", |(_, source)| source);
        self.list.push(Variable {
            name: name.to_owned(),
            source: format!("{source}, for {}", spot.label),
        });
    }
}

/// The option that an argument is, or is the value of.
fn argument_stem<'t>(line: CommandLine<'t>, arg: &'t str) -> &'t str {
    let is_name = |name: &&str| {
        name.trim_start_matches('-').len() > 1
            && name
                .chars()
                .all(|c| c.is_ascii_alphabetic() || "-_".contains(c))
            && quoted_stray(name) == quoted(name)
    };
    // Base64 ends in `=`, so what comes before one is a name only if a value follows.
    let own = arg
        .split_once('=')
        .filter(|(_, value)| value.contains(|c| c != '='))
        .map(|(name, _)| name);
    let flag = Some(line.previous).filter(|flag| flag.starts_with("--"));
    let is_secret_flag = flag.is_some_and(crate::config::sensitive::sounds_secret);
    own.filter(|_| !is_secret_flag && line.secret(arg).is_none())
        .filter(is_name)
        .or(flag.filter(is_name))
        .unwrap_or("secret")
}
