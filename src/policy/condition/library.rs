//! The functions that conditions can call, and JSON as CEL values.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use cel::common::types::{CelBool, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, RuntimeOptions, Value};
use chrono::{DateTime, Utc};

use crate::policy::path;

pub const PATH_WITHIN: &str = "pathWithin";

/// What `pathWithin` is rewritten to when its argument is `uri`. It is not a valid identifier, so
/// conditions cannot call it directly.
pub const URI_WITHIN: &str = "@uriWithin";

/// The type check that `require_types` inserts. Conditions cannot call it directly.
pub const OF_TYPE: &str = "@ofType";

const MAX_ITERATIONS: u64 = 20_000;

pub static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    let two = || vec![DYN_TYPE, DYN_TYPE];
    cel::extensions::strings(&mut env)
        .and(env.add_overload(PATH_WITHIN, PATH_WITHIN, two(), |args| {
            within(args, path::all_within)
        }))
        .and(env.add_overload(URI_WITHIN, URI_WITHIN, two(), |args| {
            within(args, path::all_uris_within)
        }))
        .and(env.add_overload(OF_TYPE, OF_TYPE, two(), of_type))
        .expect("each function is declared once");
    Arc::new(env)
});

type FunctionResult<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn within<'b, 'v>(
    args: Vec<CowVal<'b, 'v>>,
    all_within: fn(&[&str], &str) -> Result<bool, &'static str>,
) -> FunctionResult<'b, 'v> {
    fn text(value: &Value) -> Result<&str, &'static str> {
        match value {
            Value::String(text) => Ok(text),
            _ => Err("a path is not text"),
        }
    }
    let values = args.iter().map(|arg| Value::try_from(arg.as_ref()));
    let values = values.collect::<Result<Vec<_>, _>>()?;
    let [paths, root] = &values[..] else {
        return Err(ExecutionError::MissingArgumentOrTarget);
    };
    let paths: Result<Vec<_>, _> = match paths {
        Value::List(paths) => paths.iter().map(text).collect(),
        one => text(one).map(|path| vec![path]),
    };
    match paths.and_then(|paths| all_within(&paths, text(root)?)) {
        Ok(within) => Ok(CowVal::owned(CelBool::from(within))),
        Err(why) => Err(ExecutionError::function_error(PATH_WITHIN, why)),
    }
}

/// Gives the first argument if it is null or of the second's type. In plain CEL `"true" == true`
/// is false, which would let a call past a denial to a server that converts its arguments.
fn of_type<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> FunctionResult<'b, 'v> {
    let kind = |value: &dyn Val| match value.get_type().kind() {
        Kind::UInt | Kind::Double => Kind::Int,
        other => other,
    };
    match <[_; 2]>::try_from(args) {
        Ok([value, like])
            if [Kind::NullType, kind(like.as_ref())].contains(&kind(value.as_ref())) =>
        {
            Ok(value)
        }
        _ => Err(ExecutionError::function_error(OF_TYPE, "wrong type")),
    }
}

pub fn timestamp(time: SystemTime) -> Value {
    Value::Timestamp(DateTime::<Utc>::from(time).fixed_offset())
}

pub fn to_cel(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or(number.as_u64().map(Value::UInt))
            .or(number.as_f64().map(Value::Float))
            .unwrap_or(Value::Null),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Json::Object(members) => {
            let values = members.values().map(to_cel);
            HashMap::<_, _>::from_iter(members.keys().map(String::as_str).zip(values)).into()
        }
    }
}
