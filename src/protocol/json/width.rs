//! Detects objects with too many members to open. Such an object must never be taken for an absent
//! or empty one, so a value that the gateway looks into is refused on arrival if it holds one.

use super::scanner::MAX_MEMBERS;
use super::{Object, Raw};

/// The size up to which a value cannot hold too many members, since the shortest is `"":0,`.
const MIN_WIDE_BYTES: usize = 5 * MAX_MEMBERS;

/// The exempt members: those passed on unopened, and lists whose items are checked one by one.
const UNOPENED: [&str; 7] = [
    "arguments",
    "structuredContent",
    "data",
    "tools",
    "prompts",
    "resources",
    "resourceTemplates",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an object has over {MAX_MEMBERS} members")]
pub struct TooManyMembersError;

impl Raw {
    /// Like [`Raw::object`], but an object with too many members is an error rather than `None`.
    pub fn open(&self) -> Result<Option<Object>, TooManyMembersError> {
        match self.object() {
            None if self.is_object() => Err(TooManyMembersError),
            opened => Ok(opened),
        }
    }

    /// Checks that every object within a value in memory can be opened.
    pub fn check_member_count(&self) -> Result<(), TooManyMembersError> {
        match self.bytes() {
            Some(json) if json.len() > MIN_WIDE_BYTES && has_wide_object(json) => {
                Err(TooManyMembersError)
            }
            _ => Ok(()),
        }
    }
}

impl Object {
    /// Checks a message's `params` or `result` like [`Raw::check_member_count`], except for exempt members.
    pub fn check_member_count(&self) -> Result<(), TooManyMembersError> {
        self.check_members(true)
    }

    fn check_members(&self, may_be_task: bool) -> Result<(), TooManyMembersError> {
        let is_large = |value: &Raw| value.size() > MIN_WIDE_BYTES as u64;
        for (key, value) in self.iter().filter(|(_, value)| is_large(value)) {
            match &*key.name() {
                name if UNOPENED.contains(&name) => {}
                "result" if may_be_task => {
                    value.open()?.unwrap_or_default().check_members(false)?
                }
                _ => value.check_member_count()?,
            }
        }
        Ok(())
    }
}

fn has_wide_object(json: &[u8]) -> bool {
    // Few values have enough colons to need the exact count.
    if memchr::memchr_iter(b':', json).count() <= MAX_MEMBERS {
        return false;
    }
    let (mut members, mut outer) = (0u32, Vec::new());
    let (mut bytes, mut in_string) = (json.iter(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            _ if in_string => {}
            b'{' => outer.push(std::mem::take(&mut members)),
            b'}' => members = outer.pop().unwrap_or(0),
            b':' if members as usize == MAX_MEMBERS => return true,
            b':' => members += 1,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(json: String) -> Raw {
        Raw::Memory(json.into())
    }

    fn with(members: usize) -> String {
        format!("{{{}}}", vec![r#""":0"#; members].join(","))
    }

    #[test]
    fn too_wide_is_told_from_no_object_exactly_at_the_limit() {
        assert_eq!(Raw::literal("[]").open(), Ok(None));
        assert_eq!(
            raw(with(MAX_MEMBERS)).open().unwrap().unwrap().len(),
            MAX_MEMBERS
        );
        assert_eq!(raw(with(MAX_MEMBERS + 1)).open(), Err(TooManyMembersError));
        let nested = |members| {
            raw(format!(
                r#"{{"a":[{}],"b":{}}}"#,
                with(members),
                with(members)
            ))
        };
        assert_eq!(nested(MAX_MEMBERS).check_member_count(), Ok(()));
        assert_eq!(
            nested(MAX_MEMBERS + 1).check_member_count(),
            Err(TooManyMembersError)
        );
        assert_eq!(
            Raw::of(&[with(MAX_MEMBERS + 1)]).check_member_count(),
            Ok(())
        );
    }

    #[test]
    fn what_passes_unopened_may_be_wide() {
        let check = |json: &str| {
            raw(json.replace("WIDE", &with(MAX_MEMBERS + 1)))
                .object()
                .unwrap()
                .check_member_count()
        };
        assert_eq!(
            check(r#"{"arguments":WIDE,"result":{"structuredContent":WIDE}}"#),
            Ok(())
        );
        for json in [
            r#"{"_meta":WIDE}"#,
            r#"{"result":WIDE}"#,
            r#"{"result":{"content":[WIDE]}}"#,
        ] {
            assert_eq!(check(json), Err(TooManyMembersError), "{json}");
        }
    }
}
