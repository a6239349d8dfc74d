//! Finds tools that do not reach users: undeclared, removed, invalid, or on a page that is never
//! read.

use std::collections::HashSet;

use super::causes::*;
use super::report::Finding;
use crate::catalog::{ListKind, Listing, RawListing};
use crate::outbound::{ListEnd, ProbeSession};

pub async fn undeclared(session: &ProbeSession) -> Option<Finding> {
    let mut discovered = RawListing::default();
    let fetched = session.undeclared_tools().await?;
    fetched.put_in(ListKind::Tools, &mut discovered);
    let count = discovered.items[ListKind::Tools as usize].len();
    let why = format!("it declares no `tools` capability, yet `tools/list` answers with {count}");
    (count > 0).then(|| NO_TOOLS_CAPABILITY.failure(why))
}

pub fn pagination_finding(
    list: ListKind,
    ending: ListEnd,
    discovered: &RawListing,
) -> Option<Finding> {
    let method = list.method().as_str();
    let count = discovered.items[list as usize].len();
    let evidence = match ending {
        ListEnd::Loop => format!("`{method}` gave a cursor that it had given before"),
        ListEnd::TooLong => format!("`{method}` had not ended after {count} items"),
        ListEnd::Unhandled if list == ListKind::Tools => {
            let finding = EMPTY_LIST.warning("it declares `tools`, but has no method `tools/list`");
            let fix = "Have the server register its tools before it connects.";
            return Some(finding.with_fix(fix));
        }
        ListEnd::Unhandled | ListEnd::Complete => return None,
    };
    Some(match list {
        ListKind::Tools => CURSOR_LOOP.failure(evidence),
        _ => CURSOR_LOOP.warning(evidence),
    })
}

pub fn missing_tools(listing: &Listing, known: &[String]) -> Vec<Finding> {
    let withheld = |are_tools: bool| {
        let all = listing.withheld.iter();
        all.filter(move |item| (item.list == ListKind::Tools) == are_tools)
    };
    let invalid =
        |are_tools| withheld(are_tools).map(|item| format!("`{}`: {}", item.name, item.cause));
    let invalid_names: HashSet<_> = withheld(true).map(|item| &item.name).collect();
    let gone: Vec<_> = known
        .iter()
        .filter(|name| listing.tool(name).is_none() && !invalid_names.contains(name))
        .map(|name| format!("`{name}`"))
        .collect();
    let (count, of) = (gone.len(), known.len());
    let summary = format!("it no longer lists {count} of the {of} tools that it listed last time:");
    let findings = [
        (count > 0).then(|| TOOLS_MISSING.failure(summary).and(gone)),
        empty(listing),
        INVALID_DEFINITION.failure_if_any(invalid(true)),
        INVALID_DEFINITION.warning_if_any(invalid(false)),
    ];
    findings.into_iter().flatten().collect()
}

/// Reports an empty tool list. That is only a warning if there are prompts or resources, since some
/// SDKs declare `tools` regardless.
fn empty(listing: &Listing) -> Option<Finding> {
    let [tools, others @ ..] = &listing.source.items;
    if !tools.is_empty() {
        return None;
    } else if others.iter().all(Vec::is_empty) {
        return Some(EMPTY_LIST.failure("it lists no tool, prompt or resource"));
    }
    let warning = EMPTY_LIST.warning("it declares `tools`, but lists only prompts or resources");
    listing.capabilities().tools.then_some(warning)
}
