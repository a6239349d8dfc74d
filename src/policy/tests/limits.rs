//! Rate and concurrency limits.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn limit(pattern: &str, per: &str, calls: Option<usize>, concurrent: Option<usize>) -> LimitConfig {
    let [user, server, tool] = ["user", "server", "tool"].map(|word| per.contains(word));
    LimitConfig {
        patterns: vec![Pattern::new(pattern)],
        users: Vec::new(),
        groups: Vec::new(),
        per: Per { user, server, tool },
        rate: calls.map(|calls| Rate {
            calls,
            every: 60 * SECOND,
        }),
        concurrent,
        label: pattern.into(),
    }
}

fn admit(
    limits: &Limits,
    [user, server, tool]: [&str; 3],
    now: Instant,
) -> Result<Option<Permit>, LimitError> {
    let user = Identity::named(user, Vec::new());
    limits.admit(&user, PatternTarget::tool(server, tool), || now)
}

const CALL: [&str; 3] = ["u", "s", "t"];

#[test]
fn a_refusal_says_when_a_retry_succeeds() {
    let (limits, start) = (
        Limits::new(&[limit("s", "user", Some(2), None)], false),
        Instant::now(),
    );
    let at = |seconds| admit(&limits, CALL, start + seconds * SECOND);
    assert!(at(0).is_ok() && at(10).is_ok());
    let exceeded = at(15).err().unwrap();
    assert_eq!(exceeded.what, "2 calls every 1m for each user");
    assert_eq!(exceeded.retry_after, Some(45 * SECOND));
    limits.sweep(start + 59 * SECOND);
    assert!(at(59).is_err() && at(60).is_ok() && at(61).is_err());
}

#[test]
fn per_chooses_who_shares_a_count() {
    for (per, expected) in [
        ("user", [true, false, false]),
        ("server", [false, true, false]),
        ("tool", [false, true, true]),
        ("user server", [true, true, false]),
    ] {
        let configured = [limit("*", per, Some(1), None)];
        let (limits, now) = (Limits::new(&configured, false), Instant::now());
        assert!(admit(&limits, CALL, now).is_ok());
        let others = [["v", "s", "t"], ["u", "r", "t"], ["u", "s", "x"]];
        assert_eq!(
            others.map(|call| admit(&limits, call, now).is_ok()),
            expected,
            "{per}"
        );
        assert_eq!(configured[0].singles_out_tools_of("s"), per == "tool");
    }
}

#[test]
fn a_refused_call_uses_up_nothing() {
    let configured = [
        limit("s", "user", Some(2), None),
        limit("s__t", "user", None, Some(1)),
    ];
    let (limits, now) = (Limits::new(&configured, false), Instant::now());
    let running = admit(&limits, CALL, now).unwrap();
    for _ in 0..3 {
        let exceeded = admit(&limits, CALL, now).err().unwrap();
        assert_eq!((&*exceeded.rule, exceeded.retry_after), ("s__t", None));
    }
    drop(running);
    assert!(admit(&limits, CALL, now).is_ok());
}

#[test]
fn by_default_one_users_flood_leaves_the_others_served() {
    let (limits, now) = (Limits::new(&[], true), Instant::now());
    let flood: Vec<_> = (0..600)
        .filter_map(|_| admit(&limits, CALL, now).ok())
        .collect();
    limits.sweep(now);
    assert_eq!(flood.len(), 512);
    assert!(admit(&limits, CALL, now).is_err());
    assert!(
        admit(&limits, ["v", "s", "t"], now).is_ok()
            && admit(&limits, ["u", "r", "t"], now).is_ok()
    );
}

#[test]
fn a_call_that_a_shared_count_refuses_uses_up_none_of_its_users() {
    let configured = [
        limit("s", "user", Some(1), None),
        limit("s", "server", None, Some(1)),
    ];
    let (limits, now) = (Limits::new(&configured, false), Instant::now());
    let running = admit(&limits, ["v", "s", "t"], now).unwrap();
    assert!(admit(&limits, CALL, now).is_err());
    drop(running);
    assert!(admit(&limits, CALL, now).is_ok());
}

#[test]
fn a_limit_for_a_group_also_holds_users_whose_groups_are_unknown() {
    let configured = [LimitConfig {
        users: vec!["named".into()],
        groups: vec!["bots".into()],
        ..limit("s", "user", Some(1), None)
    }];
    let (limits, target) = (
        Limits::new(&configured, false),
        PatternTarget::tool("s", "t"),
    );
    let refusal = |user: &Identity| {
        let mut calls = (0..2).map(|_| limits.admit(user, target, Instant::now));
        calls.find_map(Result::err)
    };
    assert!(refusal(&Identity::named("named", Vec::new())).is_some());
    assert!(refusal(&Identity::named("bot", vec!["bots".into()])).is_some());
    assert!(refusal(&Identity::named("person", vec!["eng".into()])).is_none());
    let unknown = Identity {
        unseen_groups_claim: Some("roles".into()),
        ..Identity::default()
    };
    assert!(refusal(&unknown).unwrap().what.contains("`roles`"));
}

#[test]
fn replicas_keep_the_counts_of_two_groups_apart_and_other_keys_as_released() {
    let key = |groups: &[&str]| {
        let limit = LimitConfig {
            groups: groups.iter().map(ToString::to_string).collect(),
            ..limit("s", "server", Some(1), None)
        };
        limit.counter_key("u", PatternTarget::tool("s", "t"))
    };
    assert_eq!(key(&[]), ["server 1 60000 0", "", "=s", "", "s"]);
    assert_ne!(key(&["bots"]), key(&["eng"]));
}

proptest! {
    #[test]
    fn no_window_has_more_calls_than_the_limit(gaps in proptest::collection::vec(prop_oneof![0..300u64, 0..30_000u64], 1..60)) {
        let (limits, mut now) = (Limits::new(&[limit("s", "user", Some(3), None)], false), Instant::now());
        let mut admitted = Vec::new();
        for gap in gaps {
            now += Duration::from_millis(gap);
            let within = |span| admitted.iter().filter(|&&then| now - then < span).count();
            let (recent, nearly_recent) = (within(60 * SECOND), within(61 * SECOND));
            match admit(&limits, CALL, now) {
                Ok(_) => {
                    prop_assert!(recent < 3);
                    admitted.push(now);
                }
                Err(_) => prop_assert!(nearly_recent >= 3),
            }
        }
    }
}
