//! What is valid, but likely not meant.

use super::*;

const KEYS: &str = "
mcpServers: { files: { command: x }, github: { command: x } }
auth:
  keys:
    - { user: alice, groups: [engineers], key: key-of-alice-0123456789 }
    - { user: ci, groups: [bots], key: key-of-ci-0123456789 }
";

/// Each of `expected` is a part of its warning.
#[track_caller]
fn warns(base: &str, text: &str, expected: &[&str]) {
    let config = yaml(base).then("b.yaml", text).load().0.unwrap();
    let warnings = config.warnings();
    assert_eq!(warnings.len(), expected.len(), "{text}: {warnings:#?}");
    for (warning, part) in warnings.iter().zip(expected) {
        assert!(warning.contains(part), "no {part} in {warning}");
    }
}

#[test]
fn a_name_that_no_key_has_is_given_the_nearest() {
    let (user, group) = ("the nearest is `alice`", "the nearest is `engineers`");
    for (rule, expected) in [
        ("deny: files, users: [alcie, ci]", user),
        ("deny: files, groups: [enginers, bots]", group),
        ("deny: files, groups: [eng]", group),
        ("ask: files, approvers: [Engineers]", group),
        ("deny: files, when: \"'enginers' in user.groups\"", group),
        ("deny: files, when: \"user.name == 'alcie'\"", user),
        ("deny: files, when: \"user.name in ['ci', 'alcie']\"", user),
    ] {
        let policy = format!("policy: {{ rules: [{{ {rule} }}] }}");
        warns(KEYS, &policy, &[expected]);
    }
    warns(KEYS, "admin: { groups: [enginers] }", &[group]);
    let limit = "policy: { limits: [{ groups: enginers, concurrent: 1 }] }";
    warns(KEYS, limit, &[group]);
    let with_issuer = format!("{KEYS}  jwt: [{{ issuer: 'https://idp.example', audience: g }}]");
    warns(&with_issuer, "admin: { groups: [enginers] }", &[]);
}

#[test]
fn an_ask_that_no_allow_reaches_is_reported() {
    let closed = |rules: &str| format!("policy: {{ default: deny, rules: [{rules}] }}");
    for rules in [
        "ask: files",
        "ask: files, allow: github",
        "ask: files__write, allow: 'files__read*'",
        "ask: 'files__write*', allow: 'files__read*'",
        "ask: '*__delete', allow: '*__get'",
        "{ ask: files, groups: [bots] }, { allow: files, users: [alice] }",
    ] {
        warns(KEYS, &closed(rules), &["no `allow`"]);
    }
    for rules in [
        "ask: '*', allow: files__read",
        "ask: files__write, allow: files",
        "ask: mcp__files__write, allow: 'files__w*'",
        "ask: '*__delete_*', allow: 'github__*_issue'",
        "{ ask: files, groups: [bots] }, { allow: files, users: [ci] }",
    ] {
        warns(KEYS, &closed(rules), &[]);
    }
    warns(KEYS, "policy: { rules: [ask: files] }", &[]);
}

#[test]
fn reading_the_destructive_hint_names_its_replacement() {
    let rule = "{ ask: files, when: tool.annotations.destructiveHint == true }";
    let policy = format!("policy: {{ rules: [{rule}] }}");
    warns(KEYS, &policy, &["`tool.destructive`"]);
}
