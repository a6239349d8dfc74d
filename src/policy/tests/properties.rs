//! What holds for every policy, user and call.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

static CONDITIONS: LazyLock<Vec<Option<Arc<Condition>>>> = LazyLock::new(|| {
    let texts = [
        "'eng' in user.groups",
        "user.claims.level > 2",
        "tool.name == 'a'",
        "tool.name == user.name",
        "server == 's' && has(user.claims.level)",
        "uri.startsWith('db://a')",
        "uri.endsWith(user.name) || tool.name == 'b'",
        "args.n > 1",
        "has(args.force) && args.force",
        "args.n == user.claims.level",
        "user.name == 'a' && args.n > 1",
        "tool.destructive && !('eng' in user.groups)",
    ];
    let compiled = texts.map(|text| when(Deny, "s", text).when);
    compiled.into_iter().chain(vec![None; 5]).collect()
});

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let some = |words: &'static [&str]| select(vec![names(&[]), names(&[]), names(words)]);
    let parts = (
        select(&[Hide, Deny, Ask, Allow, Allow][..]),
        select(&["s", "*", "s__a", "*__b", "other"][..]),
        select(CONDITIONS.clone()),
        (some(&["a"]), some(&["eng"])),
        proptest::option::of("[xy]"),
    );
    let rule = parts.prop_map(|(effect, pattern, when, (users, groups), word)| Rule {
        label: format!("{effect:?} {pattern} {when:?} {users:?} {groups:?}").into(),
        reason: word.as_deref().map(Arc::from),
        approvers: word.filter(|_| effect == Ask).map(|group| names(&[&group])),
        when,
        users,
        groups,
        ..rule(effect, pattern)
    });
    proptest::collection::vec(rule, 0..5)
}

fn policies() -> impl Strategy<Value = Policy> {
    (select(&[Deny, Ask, Allow][..]), rules()).prop_map(|(default, rules)| policy(default, rules))
}

fn everyone() -> Vec<Identity> {
    let mut users = Vec::new();
    for claims in [
        json!({}),
        json!({"level": 2}),
        json!({"level": 3}),
        json!({"level": "3"}),
    ] {
        for (name, groups) in [("a", &[][..]), ("b", &[]), ("b", &["eng"]), ("c", &["eng"])] {
            users.push(user(name, groups, claims.clone()));
        }
    }
    users.extend(["a", "b"].map(|name| Identity {
        unseen_groups_claim: Some("roles".into()),
        ..user(name, &[], json!({}))
    }));
    users
}

fn users() -> impl Strategy<Value = Identity> {
    (0..everyone().len()).prop_map(|index| everyone().swap_remove(index))
}

fn subjects() -> impl Strategy<Value = Subject<'static>> {
    select(vec![
        tool("a"),
        tool("b"),
        PROMPT,
        resource("db://a"),
        resource("DB://a/b"),
    ])
}

fn arguments() -> impl Strategy<Value = Raw> {
    let texts = [
        "{}",
        r#"{"n":1}"#,
        r#"{"n":3,"force":true}"#,
        r#"{"n":"3"}"#,
        r#"{"n":1,"N":3}"#,
    ];
    select(texts.map(raw).to_vec())
}

fn decide(policy: &Policy, user: &Identity, subject: Subject, args: &Raw) -> Decision {
    policy.evaluate(user, subject).decide(user, Some(args))
}

fn adding(policy: &Policy, rule: Rule) -> Policy {
    let mut policy = policy.clone();
    policy.rules.push(rule);
    policy
}

proptest! {
    #[test]
    fn the_index_finds_every_rule_that_matches_a_tool(
        globs in proptest::collection::vec("(mcp__)?(s__)?[abs_*?é]{1,4}", 0..12), name in "[ab_é]{1,3}",
    ) {
        let mut rules = Vec::from_iter(globs.iter().map(|glob| rule(Deny, glob)));
        rules.extend([true, false].map(|inverted| Rule {
            pattern: Pattern::tools_named("s", vec!["a".into()], inverted),
            ..rule(Deny, "s")
        }));
        let policy = policy(Allow, rules);
        let about = policy.rules_about("s");
        let mut expected = about.partial.clone();
        expected.retain(|id| policy.rules[*id].pattern.matches(PatternTarget::tool("s", &name)));
        let index = policy.index([&about].into_iter());
        prop_assert_eq!(policy.rules_for_tool(&index, &about, "s", &name), expected);
    }

    #[test]
    fn order_is_irrelevant(
        (policy, shuffled) in policies().prop_flat_map(|p| (Just(p.clone()), Just(p.rules).prop_shuffle())),
        user in users(), subject in subjects(), args in arguments(),
    ) {
        let shuffled = Policy { rules: shuffled, ..policy };
        prop_assert_eq!(decide(&policy, &user, subject, &args), decide(&shuffled, &user, subject, &args));
    }

    #[test]
    fn the_strictest_plain_rule_decides(mut policy in policies(), user in users(), subject in subjects(), args in arguments()) {
        policy.rules.retain(|rule| rule.when.is_none());
        let is_for_user = |rule: &&Rule| {
            let is_named = rule.users.contains(&user.name) || rule.groups.iter().any(|g| user.groups.contains(g));
            let may_be_member = user.unseen_groups_claim.is_some() && !rule.groups.is_empty();
            is_named || rule.users.len() + rule.groups.len() == 0 || may_be_member && rule.effect != Allow
        };
        let effects = Vec::from_iter(policy.matching(subject).filter(is_for_user).map(|rule| rule.effect));
        let is_granted = policy.default != Deny || effects.contains(&Allow);
        let has_server = policy.rules.iter().filter(is_for_user).any(|rule| rule.effect == Allow && rule.pattern.reaches("s"));
        let expected = match effects.into_iter().min() {
            strictest if is_granted => strictest.unwrap_or(policy.default),
            // A denial lists its tool only where it is certain.
            Some(Deny) if has_server && policy.matching(subject).any(|rule| rule.effect == Deny && rule.includes(&user) == Ok(true)) => Deny,
            _ => Hide,
        };
        prop_assert_eq!(decide(&policy, &user, subject, &args).effect, expected);
    }

    #[test]
    fn no_rule_lifts_a_stricter_one(
        policy in policies(), effect in select(&[Hide, Deny, Ask][..]),
        user in users(), subject in subjects(), args in arguments(),
    ) {
        prop_assert!(decide(&adding(&policy, rule(effect, "s")), &user, subject, &args).effect <= effect);
    }

    #[test]
    fn under_a_default_of_deny_an_ask_lists_and_lets_through_nothing_more(
        rules in rules(), when in select(CONDITIONS.clone()),
        user in users(), subject in subjects(), args in arguments(),
    ) {
        let policy = policy(Deny, rules);
        let asking = adding(&policy, Rule { when, ..rule(Ask, "s") });
        prop_assert!(decide(&asking, &user, subject, &args).effect <= decide(&policy, &user, subject, &args).effect);
        prop_assert_eq!(asking.may_see(Some(&user), "s"), policy.may_see(Some(&user), "s"));
    }

    #[test]
    fn listing_agrees_with_calling(policy in policies(), user in users(), subject in subjects(), args in arguments()) {
        let is_hidden = decide(&policy, &user, subject, &args).effect == Hide;
        if policy.evaluate(&user, subject).is_listed() {
            prop_assert!(policy.may_see(Some(&user), "s") && policy.may_see(None, "s"));
            prop_assert!(!is_hidden || policy.rules.iter().any(|rule| rule.effect == Hide && rule.reads().args));
        } else {
            prop_assert!(is_hidden);
        }
    }

    #[test]
    fn a_partial_decision_serves_its_whole_class(policy in policies(), first in users(), subject in subjects(), args in arguments()) {
        let shared = policy.evaluate(&first, subject);
        for user in everyone().iter().filter(|user| UserClass::of(&policy, user) == UserClass::of(&policy, &first)) {
            prop_assert_eq!(shared.is_listed(), policy.evaluate(user, subject).is_listed());
            prop_assert_eq!(shared.decide(user, Some(&args)), decide(&policy, user, subject, &args));
        }
    }

    #[test]
    fn an_error_lets_through_no_more_than_true_or_false(
        policy in policies(), effect in select(&[Hide, Deny, Ask, Allow][..]),
        broken in select(&["args.absent", "user.claims.absent", "server + 1 > 0"][..]),
        user in users(), subject in subjects(), args in arguments(),
    ) {
        let outcome = |policy| decide(&policy, &user, subject, &args).effect.max(Deny);
        let strictest = outcome(policy.clone()).min(outcome(adding(&policy, rule(effect, "s"))));
        prop_assert!(outcome(adding(&policy, when(effect, "s", broken))) <= strictest);
    }

    #[test]
    fn keys_that_servers_could_confuse_are_refused_at_any_depth(
        key in "[a-zé]{1,6}", flips in any::<u8>(), escaped in any::<bool>(),
        nesting in proptest::collection::vec(any::<bool>(), 0..5),
        (default, effect) in select(&[(Allow, Deny), (Allow, Ask), (Ask, Allow), (Deny, Allow)][..]),
    ) {
        let twin = key.chars().enumerate().map(|(at, c)| {
            let c = if flips >> at & 1 == 1 { c.to_uppercase().next().unwrap() } else { c };
            if escaped { format!("\\u{:04x}", c as u32) } else { c.to_string() }
        });
        let effect_with = |second: String| {
            let nest = |inner, &in_list| if in_list { format!("[{inner}]") } else { format!(r#"{{"x":{inner}}}"#) };
            let nested = nesting.iter().fold(format!(r#"{{"{key}":1,"{second}":2}}"#), nest);
            let rule = when(effect, "s", if effect == Allow { "args.n == 1" } else { "args.n != 1" });
            decided(&policy(default, [rule]), tool("t"), &format!(r#"{{"n":1,"rest":{nested}}}"#)).effect
        };
        prop_assert_eq!(effect_with(twin.collect()), Deny);
        prop_assert_eq!(effect_with(format!("{key}2")), Allow);
    }

    #[test]
    fn no_text_causes_a_panic(text in r#"(args|uri|\.|\?|\(|\)|\[|\]|'|"|%|%2e|é|==|in|file:|//|/|\\| |1){0,12}"#) {
        let policy = policy(Deny, [when(Allow, "s", "pathWithin(uri, '/')")]);
        let is_allowed = decided(&policy, resource(&text), "{}").effect == Allow;
        prop_assert!(!is_allowed || text.starts_with('/') || text.starts_with("file:/"));
        let unbalanced = format!("{text}\n(");
        prop_assert!(Condition::compile(&unbalanced, "").is_err());
    }
}
