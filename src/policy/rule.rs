//! One rule, and whether it applies.

use std::sync::Arc;

use super::arguments::Arguments;
use super::condition::{Condition, Facts, Failure, Reads};
use super::{Pattern, uri};
use crate::identity::Identity;
use crate::protocol::Raw;

#[derive(Clone, Debug)]
pub struct Rule {
    pub effect: Effect,
    pub pattern: Pattern,
    /// Such as `deny github__delete_* (trunkline.yaml:12)`.
    pub label: Arc<str>,
    pub reason: Option<Arc<str>>,
    /// The rule is for these users and for the members of `groups`. With neither, it is for all.
    pub users: Arc<[String]>,
    pub groups: Arc<[String]>,
    pub when: Option<Arc<Condition>>,
    pub approvers: Option<Arc<[String]>>,
}

/// In order of precedence, which is also from the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Hide,
    Deny,
    Ask,
    #[default]
    Allow,
}

/// What is listed or called, by its original names.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub server: &'a str,
    /// `None` for prompts and resources.
    pub tool: Option<&'a str>,
    pub annotations: Option<&'a Raw>,
    pub uri: Option<&'a str>,
}

/// Whether a rule whose pattern matches applies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Verdict {
    Holds,
    Fails,
    OtherUsers,
    /// The condition is about tools and this is none, or likewise about resources.
    OtherKind,
    AwaitsArguments,
    Unknown(Failure),
}

impl From<Result<bool, Failure>> for Verdict {
    fn from(outcome: Result<bool, Failure>) -> Verdict {
        match outcome {
            Ok(true) => Verdict::Holds,
            Ok(false) => Verdict::Fails,
            Err(failure) => Verdict::Unknown(failure),
        }
    }
}

impl Rule {
    /// A rule for every user and every call.
    pub fn new(effect: Effect, pattern: Pattern, label: &str) -> Rule {
        Rule {
            effect,
            pattern,
            label: label.into(),
            reason: None,
            users: Arc::default(),
            groups: Arc::default(),
            when: None,
            approvers: None,
        }
    }

    pub(super) fn reads(&self) -> Reads {
        self.when
            .as_ref()
            .map(|when| when.reads())
            .unwrap_or_default()
    }

    /// A denial of some arguments is no reason to show a tool to someone who may not call it.
    pub(super) fn can_list(&self) -> bool {
        self.effect > Effect::Deny || !self.reads().args
    }

    fn is_for_all(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    pub(super) fn is_for(&self, user: &Identity) -> bool {
        // `<issuer>#<subject>` names a token's user even where the bare subject would do.
        let is_named = |name: &String| *name == user.name || **name == *user.user;
        self.is_for_all()
            || self.users.iter().any(is_named)
            || self.groups.iter().any(|group| user.groups.contains(group))
    }

    /// As far as can be said without the arguments.
    pub(super) fn verdict(&self, user: &Identity, subject: Subject) -> Verdict {
        if !self.is_for(user) {
            return Verdict::OtherUsers;
        }
        let Some(when) = &self.when else {
            return Verdict::Holds;
        };
        let reads = when.reads();
        let mut facts = Facts::of(user, subject);
        let is_of_kind = match (reads.tool, reads.uri) {
            (true, false) => subject.tool.is_some(),
            (false, true) => reads.args || subject.uri.is_some(),
            _ => true,
        };
        if !is_of_kind {
            // It still applies if it holds whatever the tool or the resource.
            (facts.tool, facts.uri) = (None, None);
            return match when.evaluate(facts) {
                Err(Failure::Unbound) => Verdict::OtherKind,
                outcome => outcome.into(),
            };
        }
        let Some(uri) = subject.uri else {
            return match when.evaluate(facts) {
                Err(_) if reads.args => Verdict::AwaitsArguments,
                outcome => outcome.into(),
            };
        };
        let none = Arguments::none();
        facts.args = Some(&none);
        let verdict = when.evaluate(facts).into();
        let spellings = reads
            .uri
            .then(|| uri::other_spellings(uri, when.has_escapes()));
        for spelling in spellings.iter().flatten() {
            let uri = Some(spelling.as_str());
            if verdict != when.evaluate(Facts { uri, ..facts }).into() {
                return Verdict::Unknown(Failure::Spelling);
            }
        }
        // To most servers these name something else. So they count only against a URI that slips
        // past a restriction, as `/.env?` slips past `endsWith('.env')`.
        let applies_to = |spelling: String| {
            matches!(
                when.evaluate(Facts {
                    uri: Some(&spelling),
                    ..facts
                }),
                Ok(true)
            )
        };
        let slips_past =
            reads.uri && self.effect != Effect::Allow && matches!(when.evaluate(facts), Ok(false));
        if slips_past && uri::careless_readings(uri).into_iter().any(applies_to) {
            return Verdict::Unknown(Failure::Spelling);
        }
        verdict
    }

    /// What becomes of [`Verdict::AwaitsArguments`].
    pub(super) fn verdict_on(
        &self,
        user: &Identity,
        subject: Subject,
        args: &Result<Arguments, Failure>,
    ) -> Verdict {
        let outcome = match (&self.when, args) {
            (None, _) => Ok(true),
            (Some(_), Err(failure)) => Err(failure.clone()),
            (Some(when), Ok(args)) => when.evaluate(Facts {
                args: Some(args),
                ..Facts::of(user, subject)
            }),
        };
        outcome.into()
    }

    /// Whether the rule applies, if that is the same for all of `server` that its pattern matches.
    pub(super) fn holds_throughout(&self, user: Option<&Identity>, server: &str) -> Option<bool> {
        if user.is_some_and(|user| !self.is_for(user)) {
            return Some(false);
        }
        let facts = Facts {
            user,
            server: Some(server),
            ..Facts::default()
        };
        let holds = match self
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.evaluate(facts))
        {
            Ok(holds) => holds,
            Err(_) if user.is_none() || self.reads().beyond_user_and_server() => return None,
            Err(_) => self.effect == Effect::Hide,
        };
        (!holds || user.is_some() || self.is_for_all()).then_some(holds)
    }
}
