//! Authorizing a completion by the prompt or the resource that it would lead to.

use crate::catalog::ListKind;
use crate::gateway::call::Call;
use crate::gateway::failure::Failure;
use crate::gateway::target::Target;
use crate::policy::Decision;
use crate::protocol::{Key, Object, Raw, strict};

const MAX_ARGUMENTS: u64 = 16 << 10;

pub fn decide(call: &Call, target: &Target) -> Result<Decision, Failure> {
    let (user, route) = (&call.caller.identity, &target.route);
    let arguments = arguments_so_far(&call.params).map_err(Failure::invalid_params)?;
    if target.list == ListKind::Prompts {
        return Ok(route.decision.decide(user, Some(&arguments.to_raw())));
    }
    // Completing `file:///{path}` at `secret/` would list what a rule on that folder keeps back.
    let (view, uri) = (&target.view, expand(&route.original_name, &arguments));
    let expanded = view.new_route(ListKind::Resources, route.server, &uri);
    let [of_template, of_uri] = [route, &expanded].map(|route| route.decision.decide(user, None));
    Ok(std::cmp::min_by_key(of_template, of_uri, |decision| {
        decision.effect
    }))
}

/// The arguments already chosen, and the one that is being typed.
fn arguments_so_far(params: &Object) -> Result<Object, String> {
    // Measured unopened: an object with too many members to open would pass for an empty one.
    let parts = ["context", "argument"].map(|name| params.get(name));
    if parts.into_iter().flatten().map(Raw::size).sum::<u64>() > MAX_ARGUMENTS {
        return Err(format!(
            "A completion's arguments may have at most {MAX_ARGUMENTS} bytes"
        ));
    }
    let [context, argument] = parts.map(|part| part.and_then(Raw::object).unwrap_or_default());
    strict::check_keys(&context, &["arguments"])?;
    strict::check_keys(&argument, &["name", "value"])?;
    let mut arguments = context.object("arguments").unwrap_or_default();
    if let Some(name) = argument.string("name") {
        let value = argument.get("value").cloned().unwrap_or(Raw::NULL);
        arguments.set(Key::new(&name), value);
    }
    Ok(arguments)
}

/// Expands a URI template, leaving the expressions that have no value yet as they are.
fn expand(template: &str, arguments: &Object) -> String {
    let mut parts = template.split('{');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.take(64).fold(start, |uri, part| {
        let (expression, literal) = part.split_once('}').unwrap_or((part, ""));
        let lead = expression
            .get(..1)
            .filter(|operator| matches!(*operator, "/" | "." | "#"))
            .unwrap_or_default();
        match arguments.string(expression.trim_matches(['+', '/', '.', '#', '*'])) {
            Some(value) => format!("{uri}{lead}{value}{literal}"),
            None => format!("{uri}{{{part}"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_expanded_as_far_as_the_arguments_go() {
        let params = r#"{"argument":{"name":"path","value":"secret/"},"context":{"arguments":{"host":"h"}}}"#;
        let arguments = arguments_so_far(&Raw::literal(params).object().unwrap()).unwrap();
        assert_eq!(
            expand("x://{host}{/path*}{?q}", &arguments),
            "x://h/secret/{?q}"
        );
    }

    #[test]
    fn a_context_too_wide_to_open_is_refused_and_not_judged_as_empty() {
        let padding = r#""a":0,"#.repeat(100_000);
        let params = format!(r#"{{"context":{{{padding}"arguments":{{"path":"secret/"}}}}}}"#);
        let refusal = arguments_so_far(&Object::parse(&params.into()).unwrap()).unwrap_err();
        assert!(refusal.contains("at most 16384 bytes"), "{refusal}");
    }
}
