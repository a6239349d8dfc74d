//! Users whose groups are unknown, since their issuer has never sent its `groupsClaim`.

use super::*;

fn unknown(claim: &str) -> Identity {
    Identity {
        unseen_groups_claim: Some(claim.into()),
        ..user("newcomer", &[], json!({}))
    }
}

fn for_contractors(rule: Rule) -> Rule {
    Rule {
        groups: names(&["contractors"]),
        ..rule
    }
}

fn decided_for_unknown(policy: &Policy, subject: Subject, args: &str) -> Decision {
    let user = unknown("realm.roles");
    policy
        .evaluate(&user, subject)
        .decide(&user, Some(&raw(args)))
}

#[test]
fn a_restriction_by_group_applies_and_says_why() {
    for effect in [Hide, Deny, Ask] {
        let policy = policy(Allow, [for_contractors(rule(effect, "s"))]);
        let decision = decided_for_unknown(&policy, tool("t"), "{}");
        assert_eq!(decision.effect, effect);
        assert!(decision.reason.unwrap().contains("`realm.roles`"));
        let user = unknown("realm.roles");
        let line = &policy.explain(&user, tool("t"), None)[0];
        assert!(line.contains(": applies") && line.contains("`realm.roles`"));
        assert_eq!(policy.may_see(Some(&user), "s"), effect != Hide);
        assert_eq!(policy.for_user(&[0], &user), [0]);
    }
}

#[test]
fn such_a_restriction_keeps_its_condition() {
    let policy = policy(Allow, [for_contractors(when(Deny, "s", "args.n > 1"))]);
    assert_eq!(
        decided_for_unknown(&policy, tool("t"), r#"{"n":1}"#).effect,
        Allow
    );
    let refused = decided_for_unknown(&policy, tool("t"), r#"{"n":2}"#);
    assert!(refused.reason.unwrap().contains("`realm.roles`"));
}

#[test]
fn an_allow_by_group_applies_only_to_the_users_that_it_names() {
    let by_group = for_contractors(when(Allow, "s", "args.n > 1"));
    let by_name_too = Rule {
        users: names(&["newcomer"]),
        ..by_group.clone()
    };
    let [by_group, by_name_too] = [by_group, by_name_too].map(|rule| policy(Deny, [rule]));
    let effect = |policy| decided_for_unknown(policy, tool("t"), r#"{"n":2}"#).effect;
    assert_eq!([&by_group, &by_name_too].map(effect), [Hide, Allow]);
    let user = unknown("realm.roles");
    assert!(!by_group.may_see(Some(&user), "s"));
    let line = &by_group.explain(&user, tool("t"), None)[0];
    assert!(line.contains("does not apply") && line.contains("`realm.roles`"));
}

#[test]
fn a_condition_that_depends_on_the_groups_cannot_be_evaluated() {
    for condition in [
        "'contractors' in user.groups",
        "!('staff' in user['groups'])",
        "user.groups != []",
        "has(user.groups) && size(user.groups) > 0",
        "user.?groups.orValue([]).exists(group, group == 'contractors')",
        "tool.name == 'other' || 'contractors' in user.groups",
    ] {
        for subject in [tool("t"), PROMPT, resource("db://a")] {
            let denying = policy(Allow, [when(Deny, "s", condition)]);
            let reason = decided_for_unknown(&denying, subject, "{}").reason;
            let says_why = reason.is_some_and(|reason| reason.contains("`realm.roles`"));
            assert!(says_why, "{condition} of {subject:?}");
            let allowing = policy(Deny, [when(Allow, "s", condition)]);
            assert_eq!(decided_for_unknown(&allowing, subject, "{}").effect, Hide);
        }
    }
    let condition = "tool.name == 'other' && 'contractors' in user.groups";
    let policy = policy(Allow, [when(Deny, "s", condition)]);
    for subject in [tool("t"), PROMPT] {
        assert_eq!(decided_for_unknown(&policy, subject, "{}").effect, Allow);
    }
}

#[test]
fn they_share_no_class_with_users_who_have_no_groups() {
    let policy = policy(Allow, [for_contractors(rule(Deny, "s"))]);
    let class = UserClass::of(&policy, &unknown("roles"));
    assert_eq!(class, UserClass::of(&policy, &unknown("roles")));
    for other in [
        user("newcomer", &[], json!({})),
        user("newcomer", &["contractors"], json!({})),
        unknown("teams"),
    ] {
        assert_ne!(class, UserClass::of(&policy, &other));
    }
}
