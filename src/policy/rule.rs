//! One rule, and whether it applies.

use std::sync::Arc;
use std::time::SystemTime;

use super::arguments::{Arguments, ArgumentsError};
use super::condition::{Bindings, Condition, ConditionError, VariablesRead};
use super::{Pattern, Subject, uri};
use crate::identity::Identity;

/// A rule with a single pattern. A configured rule with several patterns becomes one for each.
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
    /// For `ask`: the groups whose members may approve.
    pub approvers: Option<Arc<[String]>>,
}

/// What a rule does. The variants are in order of precedence, from the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Hide,
    Deny,
    Ask,
    #[default]
    Allow,
}

/// The inputs of a condition that are only known when a call is made.
pub(super) struct CallInputs<'a> {
    /// `None` if no condition reads the arguments.
    pub args: Option<&'a Result<Arguments, ArgumentsError>>,
    pub now: SystemTime,
}

/// Whether a rule whose pattern matches applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Applicability {
    Applies,
    ConditionFalse,
    /// The rule's `users` and `groups` do not include this user.
    OtherUsers,
    /// The condition is about tools or about resources, and the subject is of another kind.
    OtherKind,
    /// It depends on the arguments or on the time.
    NeedsCall,
    /// The condition could not be evaluated.
    Unknown(ConditionError),
}

impl From<Result<bool, ConditionError>> for Applicability {
    fn from(outcome: Result<bool, ConditionError>) -> Applicability {
        match outcome {
            Ok(true) => Applicability::Applies,
            Ok(false) => Applicability::ConditionFalse,
            Err(failure) => Applicability::Unknown(failure),
        }
    }
}

/// A rule whose pattern matches a subject, and whether it applies.
#[derive(derive_more::Constructor)]
pub(super) struct MatchedRule<'a> {
    pub rule: &'a Rule,
    pub applicability: Applicability,
}

impl MatchedRule<'_> {
    /// Whether it certainly applies.
    pub fn applies(&self) -> bool {
        self.applicability == Applicability::Applies
    }

    /// Whether it applies, or its condition could not be evaluated.
    pub fn may_apply(&self) -> bool {
        self.applies() || matches!(self.applicability, Applicability::Unknown(_))
    }

    pub fn needs_call(&self) -> bool {
        self.applicability == Applicability::NeedsCall
    }

    pub fn grants(&self) -> bool {
        self.rule.effect == Effect::Allow && self.applies()
    }

    pub fn may_grant(&self) -> bool {
        self.rule.effect == Effect::Allow && (self.applies() || self.needs_call())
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

    pub(super) fn reads(&self) -> VariablesRead {
        let when = self.when.as_deref();
        when.map(Condition::reads).unwrap_or_default()
    }

    fn is_for_all(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    /// Whether the rule's `users` and `groups` include `user`.
    pub(super) fn includes(&self, user: &Identity) -> Result<bool, ConditionError> {
        includes(&self.users, &self.groups, user)
    }

    /// Whether the rule is for this user. A user whose groups are unknown gets every group's
    /// restrictions and no group's grants.
    pub fn is_for(&self, user: &Identity) -> bool {
        self.includes(user).unwrap_or(self.effect != Effect::Allow)
    }

    /// Whether the rule applies to a subject. Without a `call`, the answer may be `NeedsCall`.
    pub(super) fn applicability(
        &self,
        user: &Identity,
        subject: Subject,
        call: Option<&CallInputs>,
    ) -> Applicability {
        let of_condition = || match &self.when {
            Some(when) => self.evaluate_condition(when, user, subject, call),
            None => Applicability::Applies,
        };
        match self.includes(user) {
            Ok(true) => of_condition(),
            Ok(false) => Applicability::OtherUsers,
            Err(unknown) => match of_condition() {
                Applicability::Applies => Applicability::Unknown(unknown),
                Applicability::NeedsCall if self.effect == Effect::Allow => {
                    Applicability::Unknown(unknown)
                }
                applicability => applicability,
            },
        }
    }

    fn evaluate_condition(
        &self,
        when: &Condition,
        user: &Identity,
        subject: Subject,
        call: Option<&CallInputs>,
    ) -> Applicability {
        let reads = when.reads();
        let bindings = Bindings {
            user: Some(user),
            server: Some(subject.server),
            tool: Some(subject),
            uri: Some(subject.uri.unwrap_or_default()),
            args: None,
            now: call.map(|call| call.now),
        };
        let is_of_kind = match (reads.tool, reads.uri) {
            (true, false) => subject.tool.is_some(),
            (false, true) => reads.args || subject.uri.is_some(),
            _ => true,
        };
        if !is_of_kind {
            return self.evaluate_for_other_kind(when, bindings);
        }
        if subject.uri.is_some() {
            return self.evaluate_for_resource(when, bindings);
        }
        let args = match call.and_then(|call| call.args).filter(|_| reads.args) {
            Some(Err(failure)) => return Applicability::Unknown(failure.clone().into()),
            Some(Ok(args)) => Some(args),
            None => None,
        };
        match when.evaluate(Bindings { args, ..bindings }) {
            Err(_) if reads.args && args.is_none() || reads.now && call.is_none() => {
                Applicability::NeedsCall
            }
            outcome => outcome.into(),
        }
    }

    /// Evaluates a condition about tools or resources for a subject of another kind. The rule still
    /// applies if the condition is true whatever the tool or the resource.
    fn evaluate_for_other_kind(&self, when: &Condition, bindings: Bindings) -> Applicability {
        let awaits_time = when.reads().now && bindings.now.is_none();
        let mut unbound = bindings;
        (unbound.tool, unbound.uri) = (None, None);
        match when.evaluate(unbound) {
            // It is false for a tool or resource without a name, so it does not hold for all.
            Err(_) if when.evaluate(bindings) == Ok(false) => Applicability::OtherKind,
            // An `allow` is not deferred, or it would list something that it may never grant.
            Err(_) if awaits_time && self.effect != Effect::Allow => Applicability::NeedsCall,
            Err(ConditionError::Unbound) => Applicability::OtherKind,
            outcome => outcome.into(),
        }
    }

    /// Evaluates a condition for a resource, under every spelling of its URI that a server might
    /// use.
    fn evaluate_for_resource(&self, when: &Condition, bindings: Bindings) -> Applicability {
        let (reads, uri) = (when.reads(), bindings.uri.unwrap_or_default());
        let none = Arguments::none();
        let evaluate = |uri: &str| {
            let mut bindings = bindings;
            (bindings.uri, bindings.args) = (Some(uri), Some(&none));
            Applicability::from(when.evaluate(bindings))
        };
        let applicability = evaluate(uri);
        if reads.now && bindings.now.is_none() {
            // Another spelling can bring a restriction into force, but not a grant.
            return match applicability {
                Applicability::ConditionFalse if self.effect == Effect::Allow => applicability,
                _ => Applicability::NeedsCall,
            };
        }
        if !reads.uri {
            return applicability;
        }
        let spellings = uri::other_spellings(uri, when.has_escapes());
        let differs = spellings.iter().any(|uri| evaluate(uri) != applicability);
        // To most servers these readings name another resource. So they only count against a URI
        // that evades a restriction, as `/.env?` evades `endsWith('.env')`.
        let applies = |uri: &String| evaluate(uri) == Applicability::Applies;
        let evades = self.effect != Effect::Allow && applicability == Applicability::ConditionFalse;
        if differs || evades && uri::careless_readings(uri).iter().any(applies) {
            return Applicability::Unknown(ConditionError::Spelling);
        }
        applicability
    }

    /// Evaluates the condition with only the user and the server known.
    pub(super) fn holds_for_server(
        &self,
        user: Option<&Identity>,
        server: &str,
    ) -> Result<bool, ConditionError> {
        let Some(when) = &self.when else {
            return Ok(true);
        };
        when.evaluate(Bindings {
            user,
            server: Some(server),
            ..Bindings::default()
        })
    }

    /// Whether the rule applies, if that is the same for all of `server` that its pattern matches.
    pub(super) fn applies_to_whole_server(
        &self,
        user: Option<&Identity>,
        server: &str,
    ) -> Option<bool> {
        if user.is_some_and(|user| !self.is_for(user)) {
            return Some(false);
        }
        let holds = match self.holds_for_server(user, server) {
            Ok(holds) => holds,
            Err(_) if user.is_none() || self.reads().beyond_user_and_server() => return None,
            Err(_) => self.effect == Effect::Hide,
        };
        (!holds || user.is_some() || self.is_for_all()).then_some(holds)
    }
}

/// Whether `user` is among `users` or in one of `groups`. With neither, everyone is. It is an error
/// if their groups are needed but unknown.
pub(super) fn includes(
    users: &[String],
    groups: &[String],
    user: &Identity,
) -> Result<bool, ConditionError> {
    // `<issuer>#<subject>` names a token's user even where the bare subject would do.
    let is_named = |name: &String| *name == user.name || **name == *user.user;
    if users.is_empty() && groups.is_empty() || users.iter().any(is_named) {
        return Ok(true);
    }
    match &user.unseen_groups_claim {
        Some(claim) if !groups.is_empty() => Err(ConditionError::UnknownGroups(claim.clone())),
        _ => Ok(groups.iter().any(|group| user.groups.contains(group))),
    }
}
