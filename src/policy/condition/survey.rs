//! One walk over a parsed condition: finds its mistakes and what it reads, and makes its
//! comparisons with literals strict about types.

use cel::common::ast::operators::{EQUALS, IN, INDEX, NOT_EQUALS, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::{Context, IdedExpr};

use super::library::{ENVIRONMENT, OF_TYPE, PATH_WITHIN};
use crate::policy::arguments::KeyRead;
use crate::policy::path;

const TYPE_NAMES: &[&str] = &[
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];

/// Which variables a condition reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    pub user: bool,
    pub server: bool,
    pub tool: bool,
    pub uri: bool,
    pub args: bool,
}

impl Reads {
    pub fn beyond_user_and_server(self) -> bool {
        self.tool || self.uri || self.args
    }
}

#[derive(Default)]
pub struct Survey {
    pub reads: Reads,
    /// The keys that it may look up in the arguments.
    pub keys: Vec<KeyRead>,
    /// The parts of `user` that it reads.
    pub user_paths: Vec<Vec<String>>,
}

#[derive(Default)]
struct Walk {
    survey: Survey,
    /// The variables of the loops around the place reached.
    bound: Vec<String>,
    /// Texts that could be used as keys, once a key is computed.
    texts: Vec<String>,
    computes_keys: bool,
}

type Checked = Result<(), String>;

impl Survey {
    pub fn of(expression: &mut IdedExpr) -> Result<Survey, String> {
        let mut walk = Walk::default();
        walk.visit(expression)?;
        if walk.computes_keys {
            for text in std::mem::take(&mut walk.texts) {
                walk.note_key(None, &text);
            }
        }
        walk.survey.keys.sort();
        walk.survey.keys.dedup();
        Ok(walk.survey)
    }
}

impl Walk {
    fn visit(&mut self, node: &mut IdedExpr) -> Checked {
        if let Some((variable, path)) = self.path_of(node) {
            return self.read(variable, path);
        }
        if let Some((_, key)) = lookup(node) {
            self.note_key(None, key);
        }
        match &mut node.expr {
            Expr::Call(call) => self.call(call),
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|item| self.visit(item)),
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
                let is_over_args =
                    |(variable, path): (&str, Vec<_>)| variable == "args" && path.is_empty();
                self.computes_keys |= self.path_of(&each.iter_range).is_some_and(is_over_args);
                self.visit(&mut each.iter_range)?;
                self.visit(&mut each.accu_init)?;
                let outer = self.bound.len();
                self.bound
                    .extend([each.iter_var.clone(), each.accu_var.clone()]);
                self.visit(&mut each.loop_cond)?;
                self.visit(&mut each.loop_step)?;
                self.visit(&mut each.result)?;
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

    fn read(&mut self, variable: &str, path: Vec<String>) -> Checked {
        let reads = &mut self.survey.reads;
        let (is_read, members): (_, &[&str]) = match variable {
            "user" => (&mut reads.user, &["name", "groups", "claims"]),
            "tool" => (&mut reads.tool, &["name", "annotations"]),
            "server" => (&mut reads.server, &[]),
            "uri" => (&mut reads.uri, &[]),
            "args" => (&mut reads.args, &[]),
            name if TYPE_NAMES.contains(&name) => return Ok(()),
            name => {
                return Err(format!(
                    "uses the unknown variable `{name}`; there are `user`, `server`, `tool`, `uri` and `args`"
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
            Some(key) if members.is_empty() => {
                return Err(format!("looks for `{key}` in `{variable}`, which is text"));
            }
            Some(key) if !members.contains(&key.as_str()) => {
                return Err(format!(
                    "reads `{variable}.{key}`, but `{variable}` has only `{}`",
                    members.join("`, `")
                ));
            }
            _ if variable == "user" => self.survey.user_paths.push(path),
            _ => {}
        }
        Ok(())
    }

    fn note_key(&mut self, within: Option<Vec<String>>, name: &str) {
        let name = name.to_owned();
        self.survey.keys.push(KeyRead { within, name });
    }

    fn call(&mut self, call: &mut CallExpr) -> Checked {
        check_call(call)?;
        let is_lookup = |container: usize| {
            let container = call.args.get(container).and_then(|node| self.path_of(node));
            container.is_some_and(|(variable, _)| variable == "args")
        };
        self.computes_keys |= match call.func_name.as_str() {
            INDEX | OPT_INDEX => {
                is_lookup(0)
                    && !matches!(
                        call.args[..],
                        [
                            _,
                            IdedExpr {
                                expr: Expr::Literal(_),
                                ..
                            }
                        ]
                    )
            }
            IN => is_lookup(1),
            _ => false,
        };
        // `optional.of(x)` is a function with a dot in its name.
        let is_qualified =
            qualified_name(call).is_some_and(|name| ENVIRONMENT.function(&name).is_some());
        let target = call.target.as_deref_mut().filter(|_| !is_qualified);
        target
            .into_iter()
            .chain(&mut call.args)
            .try_for_each(|operand| self.visit(operand))?;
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

fn text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn qualified_name(call: &CallExpr) -> Option<String> {
    match &call.target.as_ref()?.expr {
        Expr::Ident(space) => Some(format!("{space}.{}", call.func_name)),
        _ => None,
    }
}

fn check_call(call: &CallExpr) -> Checked {
    let name = call.func_name.as_str();
    let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if is_operator || qualified_name(call).is_some_and(|name| ENVIRONMENT.function(&name).is_some())
    {
        return Ok(());
    }
    let function = ENVIRONMENT
        .function(name)
        .ok_or_else(|| format!("calls the unknown function `{name}`"))?;
    let shape = (
        call.target.is_some(),
        call.args.len() + call.target.iter().len(),
    );
    if !function
        .overloads()
        .any(|known| (known.is_member_function(), known.arg_types().len()) == shape)
    {
        return Err(format!(
            "calls `{name}` in a form or with a number of arguments that it does not take"
        ));
    }
    let Some((last, literal)) = call.args.last().and_then(|last| Some((last, text(last)?))) else {
        return Ok(());
    };
    match name {
        PATH_WITHIN if path::all_within(&[literal], literal).is_err() => Err(format!(
            "gives `{PATH_WITHIN}` a root that is not an absolute path"
        )),
        "matches" => {
            let trial = called(name, vec![last.clone(), last.clone()]);
            let outcome = Context::with_env(ENVIRONMENT.clone()).resolve(&trial);
            outcome
                .map(drop)
                .map_err(|_| "has a regular expression that is not valid".into())
        }
        _ => Ok(()),
    }
}

/// `x == 'a'` and `x in ['a', 'b']` become errors, not false, when `x` is no text.
fn require_types(call: &mut CallExpr) {
    let kind = |node: &IdedExpr| match &node.expr {
        Expr::Literal(LiteralValue::Null) => None,
        Expr::Literal(literal) => Some(std::mem::discriminant(literal)),
        _ => None,
    };
    let (operand, literal) = match (call.func_name.as_str(), &mut call.args[..]) {
        (EQUALS | NOT_EQUALS, [operand, literal] | [literal, operand])
            if kind(literal).is_some() =>
        {
            (operand, &*literal)
        }
        (
            IN,
            [
                operand,
                IdedExpr {
                    expr: Expr::List(list),
                    ..
                },
            ],
        ) => match &list.elements[..] {
            [first, rest @ ..]
                if kind(first).is_some() && rest.iter().all(|item| kind(item) == kind(first)) =>
            {
                (operand, first)
            }
            _ => return,
        },
        _ => return,
    };
    *operand = called(OF_TYPE, vec![std::mem::take(operand), literal.clone()]);
}

fn called(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let call = CallExpr {
        func_name: name.to_owned(),
        target: None,
        args,
    };
    IdedExpr {
        id: 0,
        expr: Expr::Call(call),
    }
}
