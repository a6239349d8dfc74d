//! One pass over a parsed condition, which finds its errors and what it reads, and makes its
//! comparisons with literals type-strict.

use cel::IdedExpr;
use cel::common::ast::operators::{EQUALS, IN, INDEX, NOT_EQUALS, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr};

use super::calls::{check_call, is_qualified, require_types, text, texts};
use super::library::{PATH_WITHIN, URI_WITHIN};
use super::tool;
use crate::policy::arguments::KeyRead;

/// The greatest depth of the tree once macros are expanded. Evaluation uses stack for each level:
/// 35 KiB in an unoptimised build.
const MAX_LEVELS: usize = 28;

/// The variable through which `user.groups` is read. It is unbound while the groups are unknown, so
/// that not even `has` or `orValue` treats them as empty.
pub const USER_WITH_GROUPS: &str = "@userWithGroups";

/// Which variables a condition reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct VariablesRead {
    pub user: bool,
    pub server: bool,
    pub tool: bool,
    pub uri: bool,
    pub args: bool,
    pub now: bool,
    /// Whether it reads `user.groups` in particular.
    pub groups: bool,
}

impl VariablesRead {
    pub fn beyond_user_and_server(self) -> bool {
        self.tool || self.uri || self.of_call()
    }

    /// Whether it reads something that is known only when a call is made.
    pub fn of_call(self) -> bool {
        self.args || self.now
    }
}

/// What a condition reads.
#[derive(Default)]
pub struct Analysis {
    pub reads: VariablesRead,
    /// The keys that it may look up in the arguments.
    pub keys: Vec<KeyRead>,
    /// The parts of `user` that it reads.
    pub user_paths: Vec<Vec<String>>,
    /// The texts that it compares `user.name` with.
    pub user_names: Vec<String>,
    /// Whether it looks up `destructiveHint` in `tool.annotations`.
    pub reads_destructive_hint: bool,
}

#[derive(Default)]
struct Analyzer {
    analysis: Analysis,
    /// The variables of the enclosing loops.
    bound: Vec<String>,
    /// String literals, any of which could be a key if keys are computed.
    texts: Vec<String>,
    computes_keys: bool,
    levels: usize,
}

type CheckResult = Result<(), String>;

impl Analysis {
    pub fn of(expression: &mut IdedExpr) -> Result<Analysis, String> {
        let mut analyzer = Analyzer::default();
        analyzer.visit(expression)?;
        if analyzer.computes_keys {
            for text in std::mem::take(&mut analyzer.texts) {
                analyzer.note_key(None, &text);
            }
        }
        analyzer.analysis.keys.sort();
        analyzer.analysis.keys.dedup();
        Ok(analyzer.analysis)
    }
}

impl Analyzer {
    fn visit(&mut self, node: &mut IdedExpr) -> CheckResult {
        let levels = match (&node.expr, self.path_of(node)) {
            (_, Some((_, path))) => path.len(),
            // `require_types` may add one.
            (Expr::Call(call), _) if [EQUALS, NOT_EQUALS, IN].contains(&&*call.func_name) => 2,
            _ => 1,
        };
        self.levels += levels;
        if self.levels > MAX_LEVELS {
            return Err("is nested too deep".into());
        }
        let checked = self.visit_parts(node);
        self.levels -= levels;
        checked
    }

    fn visit_all<'a>(&mut self, nodes: impl IntoIterator<Item = &'a mut IdedExpr>) -> CheckResult {
        nodes.into_iter().try_for_each(|node| self.visit(node))
    }

    fn visit_parts(&mut self, node: &mut IdedExpr) -> CheckResult {
        if let Some((variable, path)) = self.path_of(node) {
            let is_groups = variable == "user" && path.first().is_some_and(|key| key == "groups");
            self.read(variable, path)?;
            if is_groups {
                self.analysis.reads.groups = true;
                rename_variable(node, USER_WITH_GROUPS);
            }
            return Ok(());
        }
        if let Some((_, key)) = lookup(node) {
            self.note_key(None, key);
        }
        match &mut node.expr {
            Expr::Call(call) => self.call(call),
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::List(list) => self.visit_all(&mut list.elements),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| {
                let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                    return Err("cannot build a message".into());
                };
                if let Some(key) = text(&entry.key) {
                    self.note_key(None, key);
                }
                self.visit(&mut entry.key).and(self.visit(&mut entry.value))
            }),
            Expr::Comprehension(each) => {
                // A loop over an object goes through its keys.
                self.computes_keys |= self.is_in_args(&each.iter_range);
                self.visit_all([&mut each.iter_range, &mut each.accu_init])?;
                let outer = self.bound.len();
                self.bound
                    .extend([each.iter_var.clone(), each.accu_var.clone()]);
                self.visit_all([&mut each.loop_cond, &mut each.loop_step, &mut each.result])?;
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::Literal(_) => {
                self.texts.extend(text(node).map(str::to_owned));
                Ok(())
            }
            Expr::Ident(_) => Ok(()),
            Expr::Struct(_) | Expr::Unspecified => Err("cannot build a message".into()),
        }
    }

    /// The variable and the keys of `args.a['b']`, `has(args.a)` and `'a' in args`.
    fn path_of<'a>(&self, node: &'a IdedExpr) -> Option<(&'a str, Vec<String>)> {
        if let Expr::Ident(name) = &node.expr {
            return (!self.bound.contains(name)).then(|| (name.as_str(), Vec::new()));
        }
        let (operand, key) = lookup(node)?;
        let (variable, mut path) = self.path_of(operand)?;
        path.push(key.to_owned());
        Some((variable, path))
    }

    fn is_in_args(&self, node: &IdedExpr) -> bool {
        matches!(self.path_of(node), Some(("args", _)))
    }

    fn read(&mut self, variable: &str, path: Vec<String>) -> CheckResult {
        let reads = &mut self.analysis.reads;
        let (is_read, members): (_, &[&str]) = match variable {
            "user" => (&mut reads.user, &["name", "groups", "claims"]),
            "tool" => (&mut reads.tool, tool::MEMBERS),
            "server" => (&mut reads.server, &[]),
            "uri" => (&mut reads.uri, &[]),
            "args" => (&mut reads.args, &[]),
            "now" => (&mut reads.now, &[]),
            // The names of types.
            "bool" | "bytes" | "double" | "int" | "list" | "map" | "null_type" | "string"
            | "type" | "uint" => return Ok(()),
            name => {
                return Err(format!(
                    "uses the unknown variable `{name}`; there are `user`, `server`, `tool`, `uri`, `args` and `now`"
                ));
            }
        };
        *is_read = true;
        match path.first() {
            _ if variable == "args" => {
                for (depth, key) in path.iter().enumerate() {
                    self.note_key(Some(path[..depth].to_vec()), key);
                }
            }
            Some(key) if variable == "now" => {
                return Err(format!(
                    "looks for `{key}` in `now`, which is a timestamp; call a function such as `now.getHours()`"
                ));
            }
            Some(key) if members.is_empty() => {
                return Err(format!("looks for `{key}` in `{variable}`, which is text"));
            }
            Some(key) if !members.contains(&key.as_str()) => {
                return Err(format!(
                    "reads `{variable}.{key}`, but `{variable}` has only `{}`",
                    members.join("`, `")
                ));
            }
            _ if variable == "user" => self.analysis.user_paths.push(path),
            Some(key) if key == "annotations" => {
                if let Some(name) = path.get(1) {
                    tool::check_annotation(name)?;
                    self.analysis.reads_destructive_hint |= name == tool::DESTRUCTIVE_HINT;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note_key(&mut self, within: Option<Vec<String>>, name: &str) {
        let name = name.to_owned();
        self.analysis.keys.push(KeyRead { within, name });
    }

    fn call(&mut self, call: &mut CallExpr) -> CheckResult {
        check_call(call)?;
        if let (INDEX | OPT_INDEX, [container, key]) | (IN, [key, container]) =
            (call.func_name.as_str(), &call.args[..])
        {
            self.computes_keys |=
                self.is_in_args(container) && !matches!(key.expr, Expr::Literal(_));
        }
        let is_user_name =
            |node| matches!(self.path_of(node), Some(("user", path)) if path == ["name"]);
        match (call.func_name.as_str(), &call.args[..]) {
            (PATH_WITHIN, [path, _]) if matches!(self.path_of(path), Some(("uri", _))) => {
                call.func_name = URI_WITHIN.to_owned();
            }
            (EQUALS | NOT_EQUALS | IN, [name, other] | [other, name]) if is_user_name(name) => {
                let names = texts(other).into_iter().map(str::to_owned);
                self.analysis.user_names.extend(names);
            }
            _ => {}
        }
        let is_qualified = is_qualified(call);
        let target = call.target.as_deref_mut().filter(|_| !is_qualified);
        self.visit_all(target.into_iter().chain(&mut call.args))?;
        require_types(call);
        Ok(())
    }
}

/// The operand and the key of a look-up by a literal key.
fn lookup(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [operand, key]) | (IN, [key, operand]) => {
                Some((operand, text(key)?))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Renames the variable at the start of a chain of look-ups.
fn rename_variable(node: &mut IdedExpr, name: &str) {
    match &mut node.expr {
        Expr::Ident(variable) => *variable = name.to_owned(),
        Expr::Select(select) => rename_variable(&mut select.operand, name),
        // The other operand is a literal key.
        Expr::Call(call) => {
            for operand in &mut call.args {
                rename_variable(operand, name);
            }
        }
        _ => {}
    }
}
