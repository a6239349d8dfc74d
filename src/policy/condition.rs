//! A rule's `when`: a CEL expression, compiled once and evaluated within bounds.

mod analysis;
mod calls;
mod library;
mod tool;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cel::{Context, Deadline, ExecutionError, IdedExpr, Value};
use itertools::Itertools;
use serde_json::json;

pub use self::analysis::VariablesRead;
use self::analysis::{Analysis, USER_WITH_GROUPS};
use self::library::{ENVIRONMENT, PATH_WITHIN, timestamp, to_cel};
use super::Subject;
use super::arguments::{Arguments, ArgumentsError};
use crate::identity::Identity;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: u16 = 32;
const PARSER_STACK: usize = 64 << 20;

/// The time limit for loops whose steps are few but slow. The number of steps has its own limit.
const MAX_TIME: Duration = Duration::from_secs(1);

/// A compiled CEL expression.
#[derive(derive_more::Debug, derive_more::Display)]
#[debug("{written}")]
#[display("{written}")]
pub struct Condition {
    /// The source before `${...}` variables were expanded, since their values may be secret.
    written: String,
    /// Whether the source contains a `%`, and so may compare percent-encoded URIs.
    has_escapes: bool,
    expression: IdedExpr,
    analysis: Analysis,
}

/// The values of a condition's variables. `None` means not known yet, which matters only if the
/// outcome depends on it: in CEL, `false && x` is false in either order, even if `x` is an error.
#[derive(Clone, Copy, Default)]
pub(super) struct Bindings<'a> {
    pub user: Option<&'a Identity>,
    pub server: Option<&'a str>,
    pub tool: Option<Subject<'a>>,
    pub uri: Option<&'a str>,
    pub args: Option<&'a Arguments>,
    pub now: Option<SystemTime>,
}

/// Why a condition could not be evaluated. It never contains a value that the condition saw.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ConditionError {
    /// A variable is not known yet.
    #[error("something that it reads is missing")]
    Unbound,
    /// A key is missing. It is named only if the condition itself contains it.
    #[error("{}", missing(.0.as_deref()))]
    Missing(Option<String>),
    #[error(
        "this user's groups are unknown, because their issuer has never sent the `groupsClaim` `{0}`"
    )]
    UnknownGroups(Arc<str>),
    #[error("{0}")]
    Path(String),
    #[error(transparent)]
    Arguments(#[from] ArgumentsError),
    #[error("it depends on how the URI is spelled")]
    Spelling,
    #[error("it takes too many steps")]
    TooCostly,
    #[error("its value is neither true nor false")]
    NotBoolean,
    #[error("a value has the wrong type or is out of range")]
    WrongType,
}

impl Condition {
    /// Compiles `source`, which is `written` with its variables expanded. The error is a phrase
    /// that follows the setting's name in a diagnostic.
    pub fn compile(source: &str, written: &str) -> Result<Condition, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        }
        let compiled = parse(source)
            .and_then(|mut expression| Ok((Analysis::of(&mut expression)?, expression)));
        let (analysis, expression) = match compiled {
            Err(_) if source != written => {
                return Err("is not a valid condition once its variables are expanded".into());
            }
            compiled => compiled?,
        };
        let condition = Condition {
            written: written.split_whitespace().join(" "),
            has_escapes: source.contains('%'),
            expression,
            analysis,
        };
        let now = Some(UNIX_EPOCH);
        match condition.evaluate(Bindings { now, ..Bindings::default() }) {
            Err(ConditionError::NotBoolean) => Err("must be true or false".into()),
            Err(ConditionError::WrongType) if condition.reads_time() => Err(
                "has a value of the wrong type; write a time like `timestamp('2027-06-30T00:00:00Z')`".into(),
            ),
            _ => Ok(condition),
        }
    }

    pub(super) fn reads(&self) -> VariablesRead {
        self.analysis.reads
    }

    pub fn reads_time(&self) -> bool {
        self.reads().now
    }

    pub fn reads_destructive_hint(&self) -> bool {
        self.analysis.reads_destructive_hint
    }

    /// The names that it compares `user.name` with.
    pub fn users(&self) -> impl Iterator<Item = &String> {
        self.analysis.user_names.iter()
    }

    /// The groups that it looks for in `user.groups`.
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.keys_within_user("groups")
    }

    /// The claims that it reads by name.
    pub fn claims(&self) -> impl Iterator<Item = &String> {
        self.keys_within_user("claims")
    }

    fn keys_within_user(&self, member: &str) -> impl Iterator<Item = &String> {
        let paths = self.analysis.user_paths.iter();
        paths.filter_map(move |path| match &path[..] {
            [first, key, ..] if first == member => Some(key),
            _ => None,
        })
    }

    pub(super) fn has_escapes(&self) -> bool {
        self.has_escapes
    }

    /// The arguments that it reads by name.
    pub(super) fn argument_names(&self) -> impl Iterator<Item = &str> {
        let keys = self.analysis.keys.iter();
        let outermost = keys.filter(|key| key.within.as_ref().is_some_and(Vec::is_empty));
        outermost
            .map(|key| key.name.as_str())
            .filter(|name| self.written.contains(name))
    }

    /// Serialises everything about `user` that the outcome can depend on.
    pub(super) fn user_inputs(&self, user: &Identity) -> String {
        let user = user_value(user);
        let parts = self.analysis.user_paths.iter().map(|path| {
            let (mut value, mut depth) = (&user, 0);
            for key in path {
                match value.get(key) {
                    Some(member) => (value, depth) = (member, depth + 1),
                    None if value.is_object() => return json!([depth]),
                    None => break,
                }
            }
            json!([depth, value])
        });
        serde_json::Value::from_iter(parts).to_string()
    }

    pub(super) fn evaluate(&self, bindings: Bindings) -> Result<bool, ConditionError> {
        let reads = self.reads();
        let deadline;
        let mut context = Context::with_env(ENVIRONMENT.clone());
        if let Some(user) = bindings.user.filter(|_| reads.user) {
            let value = to_cel(&user_value(user));
            if reads.groups && user.unseen_groups_claim.is_none() {
                context.add_variable_from_value(USER_WITH_GROUPS, value.clone());
            }
            context.add_variable_from_value("user", value);
        }
        if let Some(server) = bindings.server.filter(|_| reads.server) {
            context.add_variable_from_value("server", server);
        }
        if let Some(subject) = bindings.tool.filter(|_| reads.tool) {
            context.add_variable_from_value("tool", to_cel(&tool::value(subject)));
        }
        if let Some(now) = bindings.now.filter(|_| reads.now) {
            context.add_variable_from_value("now", timestamp(now));
        }
        if let Some(uri) = bindings.uri.filter(|_| reads.uri) {
            context.add_variable_from_value("uri", uri);
        }
        if let Some(args) = bindings.args.filter(|_| reads.args) {
            args.check_spelling(&self.analysis.keys)?;
            context.add_variable_from_value("args", to_cel(&args.0));
            deadline = Deadline::after(MAX_TIME);
            context.set_interrupt(&deadline);
        }
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression))) {
            Ok(Ok(Value::Bool(holds))) => Ok(holds),
            Ok(Ok(_)) => Err(ConditionError::NotBoolean),
            Ok(Err(error)) => Err(self.failure(error, bindings)),
            Err(_) => Err(ConditionError::WrongType),
        }
    }

    fn failure(&self, error: ExecutionError, bindings: Bindings) -> ConditionError {
        match error {
            ExecutionError::UndeclaredReference(_) => {
                let user = bindings.user.filter(|_| self.reads().groups);
                let claim = user.and_then(|user| user.unseen_groups_claim.clone());
                claim.map_or(ConditionError::Unbound, ConditionError::UnknownGroups)
            }
            // A key that is not in the source came from a value, and must not be revealed.
            ExecutionError::NoSuchKey(key) => {
                ConditionError::Missing(self.written.contains(&*key).then(|| key.to_string()))
            }
            ExecutionError::FunctionError { function, message } if function == PATH_WITHIN => {
                ConditionError::Path(message)
            }
            ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. } => {
                ConditionError::TooCostly
            }
            _ => ConditionError::WrongType,
        }
    }
}

/// Parses on a separate thread, since the parser needs a large stack and may panic.
fn parse(source: &str) -> Result<IdedExpr, String> {
    let work = || {
        let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH);
        parser.parse(source).map_err(|errors| {
            let error = errors.errors.first()?;
            let (column, message) = (error.pos.1, &error.msg);
            Some(format!(" at its column {column}: {message:.200}"))
        })
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(PARSER_STACK);
        let parser = builder.spawn_scoped(scope, work);
        let parser = parser.map_err(|error| format!("cannot be compiled: {error}"))?;
        let parsed = parser.join().unwrap_or(Err(None));
        parsed.map_err(|detail| format!("is not valid CEL{}", detail.unwrap_or_default()))
    })
}

fn user_value(user: &Identity) -> serde_json::Value {
    let mut value = json!({"name": user.name, "claims": user.claims});
    if user.unseen_groups_claim.is_none() {
        value["groups"] = json!(user.groups);
    }
    value
}

impl ConditionError {
    pub fn sentence(&self) -> String {
        match self {
            ConditionError::UnknownGroups(_) => format!("The rule depends on groups, and {self}."),
            _ => format!("The rule's condition could not be evaluated: {self}."),
        }
    }
}

fn missing(key: Option<&str>) -> String {
    let Some(key) = key else {
        return ConditionError::Unbound.to_string();
    };
    match tool::replacement(key) {
        Some(member) => {
            format!("`{key}` is missing; write `{member}`, which has the specification's defaults")
        }
        None => format!("`{key}` is missing"),
    }
}
