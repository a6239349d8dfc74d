//! The rules, and the one decision that serves both listing and calling. No I/O.

mod limits;
mod pattern;

pub use limits::{Exceeded, LimitConfig, Limits, Per, Permit, Rate};
pub use pattern::{Pattern, Target};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Whether a target that no rule names is treated as if it did not exist.
    pub deny_by_default: bool,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub effect: Effect,
    pub pattern: Pattern,
    pub reason: Option<String>,
}

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Hide,
    Deny,
    Allow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// Listed, and refused with the rule's reason.
    Deny(Option<String>),
    /// Neither listed nor admitted to exist.
    Hide,
}

impl Policy {
    pub fn decide(&self, target: Target) -> Decision {
        let matching = self
            .rules
            .iter()
            .filter(|rule| rule.pattern.matches(target));
        // Among equals, a rule that gives a reason speaks.
        match matching.min_by_key(|rule| (rule.effect, rule.reason.is_none())) {
            Some(rule) => match rule.effect {
                Effect::Hide => Decision::Hide,
                Effect::Deny => Decision::Deny(rule.reason.clone()),
                Effect::Allow => Decision::Allow,
            },
            None if self.deny_by_default => Decision::Hide,
            None => Decision::Allow,
        }
    }

    /// Whether a rule could tell one tool of `server` from another. If so, a name that the server
    /// does not list must not be forwarded: it might be another spelling of a refused tool.
    pub fn singles_out_tools_of(&self, server: &str) -> bool {
        self.rules.iter().any(|rule| {
            rule.pattern.reaches(server) && !rule.pattern.matches(Target::server(server))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(deny_by_default: bool, rules: &[(Effect, &str)]) -> Policy {
        let rule = |&(effect, pattern): &(Effect, &str)| Rule {
            effect,
            pattern: Pattern::new(pattern),
            reason: None,
        };
        Policy {
            deny_by_default,
            rules: rules.iter().map(rule).collect(),
        }
    }

    #[test]
    fn hide_beats_deny_beats_allow_in_any_order() {
        let mut rules = [
            (Effect::Allow, "gh"),
            (Effect::Deny, "gh__delete_*"),
            (Effect::Hide, "gh__delete_org"),
        ];
        for _ in 0..rules.len() {
            rules.rotate_left(1);
            let decide = |tool| policy(true, &rules).decide(Target::tool("gh", tool));
            assert_eq!(decide("get_repo"), Decision::Allow);
            assert_eq!(decide("delete_repo"), Decision::Deny(None));
            assert_eq!(decide("delete_org"), Decision::Hide);
        }
    }

    #[test]
    fn the_default_covers_what_no_rule_names() {
        let target = Target::tool("files", "read");
        assert_eq!(policy(false, &[]).decide(target), Decision::Allow);
        assert_eq!(policy(true, &[]).decide(target), Decision::Hide);
    }

    #[test]
    fn only_rules_about_tools_single_them_out() {
        let policy = policy(false, &[(Effect::Deny, "a__x"), (Effect::Allow, "b")]);
        assert!(policy.singles_out_tools_of("a"));
        assert!(!policy.singles_out_tools_of("b"));
    }
}
