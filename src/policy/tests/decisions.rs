//! Decisions for listing and calling, by example.

use std::time::{Duration, UNIX_EPOCH};

use super::*;

#[test]
fn a_default_of_deny_explains_only_what_it_lists() {
    let policy = policy(
        Deny,
        [
            when(Allow, "s__pay", "args.amount < 100"),
            when(Deny, "s", "has(args.all)"),
        ],
    );
    assert_eq!(
        decided(&policy, tool("pay"), r#"{"amount":5}"#).effect,
        Allow
    );
    let refused = decided(&policy, tool("pay"), r#"{"amount":500}"#);
    assert_eq!((refused.effect, refused.rule), (Deny, None));
    assert_eq!(
        &*refused.reason.unwrap(),
        "No rule allows these arguments; the rules look at `amount`."
    );
    assert_eq!(decided(&policy, tool("other"), r#"{"all":1}"#).effect, Hide);
}

#[test]
fn a_tool_is_not_listed_for_a_user_whom_no_arguments_would_help() {
    let policy = policy(
        Deny,
        [when(Allow, "s", "args.n < 5 && 'ops' in user.groups")],
    );
    assert!(!policy.evaluate(&engineer(), tool("t")).is_listed());
    assert!(!policy.may_see(Some(&engineer()), "s"));
    assert!(policy.may_see(None, "s") && !policy.may_see(None, "other"));
    assert!(
        policy
            .evaluate(&user("operator", &["ops"], json!({})), tool("t"))
            .is_listed()
    );
}

#[test]
fn an_ask_that_cannot_be_evaluated_asks_but_admits_nothing() {
    let ask = || [when(Ask, "s", "args.amount < 100")];
    assert_eq!(decided(&policy(Allow, ask()), tool("t"), "{}").effect, Ask);
    assert_eq!(decided(&policy(Deny, ask()), tool("t"), "{}").effect, Hide);
}

#[test]
fn under_a_default_of_deny_an_ask_only_narrows_an_allow() {
    let rules = [rule(Ask, "*"), when(Allow, "s__pay", "args.amount < 100")];
    let policy = policy(Deny, rules);
    let effect = |name, args| decided(&policy, tool(name), args).effect;
    assert_eq!(effect("pay", r#"{"amount":5}"#), Ask);
    assert_eq!(effect("pay", r#"{"amount":500}"#), Deny);
    assert_eq!(effect("other", "{}"), Hide);
    assert!(!policy.may_see(Some(&engineer()), "other"));
}

#[test]
fn the_time_is_read_at_each_call() {
    for (default, effect, condition, early, late) in [
        (Allow, Deny, "LATE", [Allow; 3], [Deny; 3]),
        (Deny, Allow, "LATE", [Deny; 3], [Allow; 3]),
        (
            Allow,
            Ask,
            "LATE && tool.destructive",
            [Allow; 3],
            [Ask, Allow, Allow],
        ),
        (
            Allow,
            Deny,
            "LATE || tool.name == 'x'",
            [Allow; 3],
            [Deny; 3],
        ),
        (
            Deny,
            Allow,
            "LATE && !tool.readOnly",
            [Deny, Hide, Hide],
            [Allow, Hide, Hide],
        ),
        (
            Deny,
            Allow,
            "LATE && uri == 'db://a'",
            [Hide, Hide, Deny],
            [Hide, Hide, Allow],
        ),
        (
            Deny,
            Allow,
            "LATE && 'ops' in user.groups",
            [Hide; 3],
            [Hide; 3],
        ),
    ] {
        let condition = condition.replace("LATE", "now.getHours('Europe/Berlin') >= 18");
        let policy = policy(default, [when(effect, "s", &condition)]);
        let decisions = [tool("t"), PROMPT, resource("db://a")]
            .map(|subject| policy.evaluate(&engineer(), subject));
        // Arguments that no condition could read do not matter to one that reads none.
        let args = raw(r#"{"a":1,"A":2}"#);
        let effects = [16, 17].map(|hours| {
            let now = || UNIX_EPOCH + Duration::from_hours(hours);
            decisions
                .each_ref()
                .map(|decision| decision.decide_at(&engineer(), Some(&args), now).effect)
        });
        assert_eq!(effects, [early, late], "{condition}");
    }
}

#[test]
fn every_ask_that_applies_brings_its_approvers() {
    let by = |groups, rule| Rule {
        approvers: Some(names(groups)),
        ..rule
    };
    let rules = [
        rule(Ask, "s"),
        by(&["leads"], rule(Ask, "s__t")),
        by(&["finance"], when(Ask, "s", "args.n > 9")),
    ];
    let approvers = |args| decided(&policy(Allow, rules.clone()), tool("t"), args).approvers;
    assert_eq!(approvers(r#"{"n":1}"#), [names(&["leads"])]);
    assert_eq!(
        approvers(r#"{"n":10}"#),
        [names(&["finance"]), names(&["leads"])]
    );
}

#[test]
fn a_condition_about_one_kind_leaves_the_others_alone() {
    let effects = |default, rule| {
        let policy = policy(default, [rule]);
        [tool("t"), PROMPT, resource("db://a")]
            .map(|subject| decided(&policy, subject, "{}").effect)
    };
    assert_eq!(
        effects(Allow, when(Deny, "s", "tool.annotations.destructiveHint")),
        [Deny, Allow, Allow]
    );
    assert_eq!(
        effects(Deny, when(Allow, "s", "tool.name != 'x'")),
        [Allow, Hide, Hide]
    );
    assert_eq!(
        effects(Deny, when(Allow, "s", "uri != 'db://b'")),
        [Hide, Hide, Allow]
    );
    assert_eq!(
        effects(
            Allow,
            when(Deny, "s", "tool.name == 'x' || 'eng' in user.groups")
        ),
        [Deny; 3]
    );
    assert_eq!(
        effects(Allow, when(Deny, "s", "!pathWithin(args.path, '/a')")),
        [Deny; 3]
    );
    assert_eq!(
        effects(Allow, when(Deny, "s", "has(args.force)")),
        [Allow; 3]
    );
}

#[test]
fn a_rule_on_a_uri_holds_under_every_spelling() {
    let condition = "uri.startsWith('https://wiki.example/hr/') || uri == 'db://main/pay roll' \
                     || uri.startsWith('file:///secret/') || uri.startsWith('file:///Keys/')";
    let denying = policy(Allow, [when(Deny, "s", condition)]);
    for uri in [
        "HTTPS://Wiki.Example/hr/a",
        "https://wiki.example:443/hr/a",
        "https://guest@wiki.example./hr/a",
        "https://wiki.example/%68r/a",
        "https://wiki.example/x/%2e%2E/hr/a",
        "https://wiki.example/x%2F..%2Fhr/a",
        "https://wiki.example//hr/a",
        "https://wiki.example/hr/../a",
        "DB://MAIN/./pay%20roll#x",
        "file://localhost/secret/a",
        "file:/secret/a",
        "file:///%E2%84%AAeys/a",
        " file:///sec\tret/a",
    ] {
        assert_eq!(decided(&denying, resource(uri), "{}").effect, Deny, "{uri}");
    }
    let allowing = policy(
        Deny,
        [
            when(Allow, "s", "uri.startsWith('repo://host/a%2Fb/')"),
            when(Allow, "s", "pathWithin(uri, '/pub')"),
        ],
    );
    for (uri, effect) in [
        ("repo://host/a%2Fb/c", Allow),
        ("file:///pub/a%20b%25.txt", Allow),
        ("repo://host/a%2Fb/../c", Hide),
        ("repo://host/a%2Fb/..%2F..%2Fc", Hide),
        ("file:///pub/%2e%2e/etc", Hide),
    ] {
        assert_eq!(
            decided(&allowing, resource(uri), "{}").effect,
            effect,
            "{uri}"
        );
    }
}

#[test]
fn only_rules_about_tools_single_them_out() {
    let policy = policy(
        Allow,
        [
            rule(Deny, "a__x"),
            when(Deny, "b", "args.x"),
            when(Deny, "c", "tool.name == 'x'"),
        ],
    );
    assert_eq!(
        ["a", "b", "c"].map(|server| policy.singles_out_tools_of(server)),
        [true, false, true]
    );
}

#[test]
fn users_whom_only_the_arguments_tell_apart_share_a_class() {
    let policy = policy(
        Deny,
        [
            when(Allow, "s", "args.owner == user.name"),
            when(Allow, "s", "tool.name in user.claims.tools"),
        ],
    );
    let class = |name, tools| {
        UserClass::of(
            &policy,
            &user(name, &[], json!({"jti": name, "tools": [tools]})),
        )
    };
    assert_eq!(class("first", "a"), class("second", "a"));
    assert_ne!(class("first", "a"), class("first", "b"));
}

#[test]
fn each_matching_rule_is_explained() {
    let for_ops = Rule {
        groups: names(&["ops"]),
        ..rule(Allow, "s")
    };
    let policy = policy(
        Deny,
        [
            for_ops,
            rule(Hide, "s__other"),
            when(Deny, "s__t", "args.n > 1"),
            rule(Ask, "*"),
        ],
    );
    let explain = |args: Option<&Raw>| policy.explain(&engineer(), tool("t"), args);
    let expected = [
        "Deny s__t: depends on the arguments: applies when `args.n > 1`",
        "Ask *: applies; but an `ask` grants nothing, and no `allow` applies",
        "Allow s: does not apply, since it is for the group ops",
    ];
    assert_eq!(explain(None), expected);
    let unknown = "Deny s__t: applies, since `args.n > 1` cannot be evaluated: `n` is missing";
    assert_eq!(explain(Some(&raw("{}")))[0], unknown);
}
