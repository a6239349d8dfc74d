//! Finds names and schemas that are valid, but that particular clients reject.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::causes::{REJECTED_NAME, REJECTED_SCHEMA, TOO_MANY_TOOLS};
use super::report::Finding;
use super::target::ClientPath;
use crate::catalog::{ListKind, Listing, Naming};
use crate::config::ServerConfig;
use crate::protocol::{Object, Raw};

const MAX_TOOLS_IN_VS_CODE: usize = 128;
const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];

pub fn warnings(
    listing: &Listing,
    config: &ServerConfig,
    max_length: usize,
    reach: ClientPath,
) -> Vec<Finding> {
    let count = listing.tool_count();
    let names = match reach {
        ClientPath::ThroughGateway => REJECTED_NAME.warning_if_any(renamed_tools(listing, config, max_length).into_iter()),
        ClientPath::Direct { .. } => REJECTED_NAME
            .warning_if_any(unportable_names(listing, max_length).into_iter())
            .map(|finding| finding.with_fix("Have the server rename them, or serve it through the gateway's /mcp endpoint, which renames them.")),
    };
    let schemas = listing.tool_definitions().flat_map(|(name, definition)| {
        let warnings = schema_warnings(definition).into_iter();
        warnings.map(move |warning| format!("`{name}`: {warning}"))
    });
    let too_many = format!(
        "it has {count} tools, and VS Code accepts at most {MAX_TOOLS_IN_VS_CODE} in total"
    );
    let findings = [
        names,
        REJECTED_SCHEMA.warning_if_any(schemas.chain(repaired_schemas(listing, reach))),
        (count > MAX_TOOLS_IN_VS_CODE).then(|| TOO_MANY_TOOLS.warning(too_many)),
    ];
    findings.into_iter().flatten().collect()
}

/// A line for each tool that the gateway has to list under an altered name.
fn renamed_tools(listing: &Listing, config: &ServerConfig, max_length: usize) -> Vec<String> {
    let naming = Naming::new(&config.name, &config.prefix, &config.rename, max_length);
    let line = |name: &str| {
        let renamed = config.rename.iter().find(|(from, _)| from == name);
        let exposed = naming.expose(name);
        (!exposed.ends_with(renamed.map_or(name, |(_, to)| to))).then(|| {
            format!("`{name}` would be rejected by some clients, so it is listed as `{exposed}`")
        })
    };
    listing.tool_names().filter_map(line).collect()
}

/// A line for each name that a directly connected client would reject or confuse with another.
fn unportable_names(listing: &Listing, max_length: usize) -> Vec<String> {
    let naming = Naming::new("", "", &[], max_length);
    let (mut folded, mut lines) = (HashMap::new(), Vec::new());
    for name in listing.tool_names() {
        if let Some(other) = folded.insert(name.replace('.', "_"), name) {
            lines.push(format!(
                "`{other}` and `{name}` are one tool to Claude Code"
            ));
        } else if name.len() > max_length {
            lines.push(format!(
                "`{name}` exceeds 64 characters with a client's prefix, which is the limit of several clients"
            ));
        } else if naming.expose(name) != name {
            lines.push(format!("`{name}` has characters other than letters, digits, `_` and `-`, which clients replace or reject"));
        }
    }
    lines
}

fn schema_warnings(tool: &Object) -> Vec<String> {
    let schema = tool.get("inputSchema").and_then(Raw::parse::<Value>);
    let (schema, mut lines) = (schema.unwrap_or_default(), Vec::new());
    for word in COMBINATORS.iter().filter(|word| schema.get(word).is_some()) {
        lines.push(format!(
            "Claude's API rejects `{word}` at the top of a schema"
        ));
    }
    let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"_.-".contains(&c);
    for (name, _) in properties(&schema) {
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            lines.push(format!("Claude's API rejects the parameter name `{name}`"));
        }
    }
    let bare = properties(&schema).filter(|(_, parameter)| has_bare_array(parameter));
    let bare =
        bare.map(|(name, _)| format!("VS Code rejects the array without `items` in `{name}`"));
    lines.into_iter().chain(bare).collect()
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn has_bare_array(schema: &Value) -> bool {
    let branches = COMBINATORS.map(|word| schema[word].as_array());
    let mut parts = properties(schema)
        .map(|(_, property)| property)
        .chain(branches.into_iter().flatten().flatten())
        .chain(schema.get("items"));
    schema["type"] == "array" && schema.get("items").is_none() || parts.any(has_bare_array)
}

/// A line for each definition that the gateway's validation changed. Clients of the gateway notice
/// only a dropped `outputSchema`.
fn repaired_schemas(listing: &Listing, reach: ClientPath) -> Vec<String> {
    let checked: HashMap<_, _> = listing.tool_definitions().collect();
    let withheld: HashSet<_> = listing.withheld.iter().map(|item| &*item.name).collect();
    let line = |raw: &Raw| {
        let given = raw.object()?;
        let name = given.string("name")?;
        let checked = *checked.get(&*name)?;
        let warning = if withheld.contains(&*name) {
            return None;
        } else if given.get_non_null("outputSchema").is_some()
            && checked.get("outputSchema").is_none()
        {
            "the TypeScript SDK cannot compile its `outputSchema`, so the gateway leaves that out"
        } else if given != *checked && reach != ClientPath::ThroughGateway {
            "the TypeScript SDK rejects the whole list for a null member, or an `inputSchema` without `type`"
        } else {
            return None;
        };
        Some(format!("`{name}`: {warning}"))
    };
    let tools = &listing.source.items[ListKind::Tools as usize];
    tools.iter().filter_map(line).collect()
}
