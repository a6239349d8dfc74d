//! Validates the function calls in a condition, and makes comparisons with literals type-strict.

use std::time::UNIX_EPOCH;

use cel::common::ast::operators::{EQUALS, IN, NOT_EQUALS};
use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{Context, IdedExpr};
use itertools::Itertools;

use super::library::{ENVIRONMENT, OF_TYPE, PATH_WITHIN, timestamp};
use crate::policy::path;

pub fn text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// The strings of a literal that is one string or a list of them.
pub fn texts(node: &IdedExpr) -> Vec<&str> {
    match &node.expr {
        Expr::List(list) => list.elements.iter().filter_map(text).collect(),
        _ => text(node).into_iter().collect(),
    }
}

/// Whether it calls a function with a dot in its name, as `optional.of(x)` does.
pub fn is_qualified(call: &CallExpr) -> bool {
    let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) else {
        return false;
    };
    let name = format!("{namespace}.{}", call.func_name);
    ENVIRONMENT.function(&name).is_some()
}

pub fn check_call(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.as_str();
    let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    if is_operator || is_qualified(call) {
        return Ok(());
    }
    let Some(function) = ENVIRONMENT.function(name) else {
        return Err(format!("calls the unknown function `{name}`"));
    };
    let is_member = call.target.is_some();
    let shape = (is_member, call.args.len() + usize::from(is_member));
    let mut overloads = function.overloads();
    if !overloads.any(|known| (known.is_member_function(), known.arg_types().len()) == shape) {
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
        "matches" if !evaluates(&called(name, vec![last.clone(), last.clone()])) => {
            Err("has a regular expression that is not valid".into())
        }
        // `getHours` and its like, whose one argument is a time zone.
        _ if name.starts_with("get") && !evaluates(&called_on_now(call.clone())) => {
            Err("has an unknown time zone; write one like `Europe/Berlin` or `+01:00`".into())
        }
        _ => Ok(()),
    }
}

/// Whether an expression that reads no variable but `now` has a value.
fn evaluates(expression: &IdedExpr) -> bool {
    let mut context = Context::with_env(ENVIRONMENT.clone());
    context.add_variable_from_value("now", timestamp(UNIX_EPOCH));
    context.resolve(expression).is_ok()
}

fn called_on_now(call: CallExpr) -> IdedExpr {
    let target = Some(Box::new(node(Expr::Ident("now".into()))));
    node(Expr::Call(CallExpr { target, ..call }))
}

/// Rewrites `x == 'a'` and `x in ['a', 'b']` so that they are errors, not false, when `x` has
/// another type than the literals.
pub fn require_types(call: &mut CallExpr) {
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
        (IN, [operand, list]) => {
            let Expr::List(list) = &list.expr else { return };
            let Ok(Some(_)) = list.elements.iter().map(kind).all_equal_value() else {
                return;
            };
            (operand, &list.elements[0])
        }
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
    node(Expr::Call(call))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
