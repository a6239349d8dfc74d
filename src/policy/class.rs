//! Groups the users whom the rules treat alike, so that they can share decisions and views.

use aws_lc_rs::digest::{Context, SHA256};

use super::{Policy, Subject};
use crate::identity::Identity;

/// A hash of everything that the rules can see of a user. Users of one class get the same decision
/// for every subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UserClass([u8; 32]);

impl UserClass {
    pub fn of(policy: &Policy, user: &Identity) -> UserClass {
        let mut digest = Context::new(&SHA256);
        // Decisions mention this claim, and treat its users differently from those with no groups.
        digest.update(format!("{:?}", user.unseen_groups_claim).as_bytes());
        for rule in &policy.rules {
            let (is_for, reads) = (rule.is_for(user), rule.reads());
            digest.update(&[is_for.into(), rule.includes(user).is_ok().into()]);
            let Some(when) = rule.when.as_ref().filter(|_| is_for && reads.user) else {
                continue;
            };
            let seen = if reads.server || reads.tool || reads.uri {
                when.user_inputs(user)
            } else {
                // Such a condition can only distinguish resources, which have no arguments, from
                // the rest.
                let subject = |uri| Subject {
                    uri,
                    ..Subject::default()
                };
                let outcome = |uri| rule.applicability(user, subject(uri), None);
                format!("{:?}", [None, Some("")].map(outcome))
            };
            digest.update(&seen.len().to_le_bytes());
            digest.update(seen.as_bytes());
        }
        let mut class = [0; 32];
        class.copy_from_slice(digest.finish().as_ref());
        UserClass(class)
    }
}
