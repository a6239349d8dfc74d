//! A token opens as it was sealed and in no other spelling, under its own binding and secret alone.

use std::sync::LazyLock;
use std::time::Duration;

use crate::auth::grants::token::{GrantToken, GrantTokenKind};
use crate::input::fields;
use crate::output::id::SpillId;
use crate::state::seal::{Binding, Purpose, Sealer};

static OLD: LazyLock<Sealer> = LazyLock::new(|| Sealer::new(&["old".into()]).unwrap());
static BOTH: LazyLock<Sealer> =
    LazyLock::new(|| Sealer::new(&["new".into(), "old".into()]).unwrap());

/// The input is a user, a subject, and bytes that serve as a payload, a forgery and a list of edits.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let [user, subject, rest] = fields(&text);
    let binding = Binding {
        purpose: Purpose::Session,
        user,
        subject: subject.as_bytes(),
    };
    sealed(binding, input);
    // The fuzzer learns what it sees compared, so it is never shown a token of this purpose.
    let unused = Binding {
        purpose: Purpose::Link,
        ..binding
    };
    assert_eq!(BOTH.open(unused, rest.as_bytes()), None);
    BOTH.is_newest(rest.as_bytes());
    of_a_grant(rest, input);
    if let Some(id) = SpillId::in_uri(rest) {
        assert_eq!(id.uri(), rest);
        id.age();
    }
}

fn sealed(binding: Binding, payload: &[u8]) {
    let token = OLD.seal_stable(binding, payload).into_bytes();
    assert_eq!(BOTH.open(binding, &token).as_deref(), Some(payload));
    assert!(OLD.is_newest(&token) && !BOTH.is_newest(&token));
    for altered in alterations(&token, payload) {
        assert_eq!(BOTH.open(binding, &altered), None);
    }

    let joined = [binding.user.as_bytes(), binding.subject].concat();
    let others = [
        Binding {
            purpose: Purpose::Task,
            ..binding
        },
        Binding {
            user: "",
            subject: &joined,
            ..binding
        },
    ];
    for other in &others[..if binding.user.is_empty() { 1 } else { 2 }] {
        assert_eq!(BOTH.open(*other, &token), None);
    }
    let newer = BOTH.seal_stable(binding, payload);
    assert_eq!(OLD.open(binding, newer.as_bytes()), None);
    let expired = BOTH.seal(binding, payload, Duration::ZERO);
    assert_eq!(BOTH.open(binding, expired.as_bytes()), None);
}

fn of_a_grant(text: &str, edits: &[u8]) {
    const SECRET: &str = "secret";
    let is_genuine =
        |text: &str| GrantToken::parse(text).is_some_and(|token| token.is_written_as(text, SECRET));
    assert!(!GrantToken::parse(text).is_some_and(|token| token.is_written_as(text, "never shown")));
    let token = GrantToken {
        kind: GrantTokenKind::Refresh,
        grant: "grant",
        number: edits.len() as u64,
    };
    let written = token.write(SECRET);
    assert!(is_genuine(&written));
    for altered in alterations(written.as_bytes(), edits) {
        assert!(!is_genuine(&String::from_utf8_lossy(&altered)));
    }
}

/// The token after each of a few edits, which are taken from the end of `edits`.
fn alterations<'a>(token: &'a [u8], edits: &'a [u8]) -> impl Iterator<Item = Vec<u8>> {
    let edited = edits
        .rchunks_exact(3)
        .take(4)
        .scan(token.to_vec(), |altered, edit| {
            let from_start = usize::from(edit[1]).min(altered.len());
            let at = if edit[0] & 4 == 0 {
                from_start
            } else {
                altered.len() - from_start
            };
            let next = (at + 1).min(altered.len());
            match edit[0] & 3 {
                0 => altered.insert(at, edit[2]),
                1 => drop(altered.splice(at..next, [edit[2]])),
                2 => drop(altered.drain(at..next)),
                _ => altered.truncate(at),
            }
            Some(altered.clone())
        });
    edited.filter(move |altered| altered != token)
}
