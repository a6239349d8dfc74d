//! The names under which a server's tools and prompts appear on merged endpoints.

use crate::state::digest;

// The original names of the gateway's own tools.
pub const SEARCH_TOOLS: &str = "search_tools";
pub const CALL_TOOL: &str = "call_tool";
pub const LIST_RESOURCES: &str = "list_resources";
pub const READ_RESOURCE: &str = "read_resource";

pub const AUTHENTICATE: &str = "authenticate";

/// The length of a shortened name's suffix: an underscore and eight hexadecimal digits.
const HASH_LENGTH: usize = 9;
/// How much of a prefix survives shortening, so that a name still shows its server.
const SHORTEST_PREFIX: usize = 4;

/// Maps one server's original names to exposed ones.
#[derive(Default)]
pub struct Naming {
    pub server: String,
    pub prefix: String,
    rename: Vec<(String, String)>,
    max_length: usize,
}

impl Naming {
    pub fn new(
        server: &str,
        prefix: &str,
        rename: &[(String, String)],
        max_length: usize,
    ) -> Naming {
        Naming {
            server: server.to_owned(),
            prefix: prefix.to_owned(),
            rename: rename.to_vec(),
            max_length,
        }
    }

    /// The name that clients see. It does not depend on other tools, so it is stable.
    pub fn expose(&self, original: &str) -> String {
        let renamed = self.rename.iter().find(|(from, _)| from == original);
        let name = renamed.map_or(original, |(_, to)| to);
        let plain = join(&self.prefix, name);
        if plain.len() <= self.max_length && plain.chars().all(is_allowed) {
            return plain;
        }
        // Shorten the prefix first, because the tool's name tells a model more.
        let (prefix, name) = (sanitize(&self.prefix), sanitize(name));
        let budget = self.max_length.saturating_sub(HASH_LENGTH);
        let prefix_budget = budget
            .saturating_sub(name.len() + 2)
            .max(budget / 4)
            .max(SHORTEST_PREFIX);
        let readable = join(&format!("{prefix:.prefix_budget$}"), &name);
        let hash = hex::encode(&digest([&self.server, original])[..4]);
        format!("{readable:.budget$}_{hash}")
    }

    /// The name of the sign-in tool. It ignores `prefix` and `rename`, so that it is unique.
    pub fn sign_in(&self) -> String {
        Naming::new(&self.server, &self.server, &[], self.max_length).expose(AUTHENTICATE)
    }

    /// The original name that `exposed` would stand for, if it could belong to this server.
    pub fn guess_original<'a>(&'a self, exposed: &'a str) -> Option<&'a str> {
        let name = exposed.strip_prefix(&join(&self.prefix, "")).or_else(|| {
            let (readable, hash) = exposed.rsplit_once('_')?;
            let (prefix, name) = readable.split_once("__")?;
            let was_hashed = hash.len() + 1 == HASH_LENGTH && hex::decode(hash).is_ok();
            (was_hashed && sanitize(&self.prefix).starts_with(prefix)).then_some(name)
        })?;
        let renamed = self.rename.iter().find(|(_, to)| to == name);
        Some(renamed.map_or(name, |(from, _)| from))
    }
}

fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() {
        name.to_owned()
    } else {
        format!("{prefix}__{name}")
    }
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn sanitize(name: &str) -> String {
    name.replace(|c| !is_allowed(c), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_names_are_prefixed_and_renamed() {
        let naming = Naming::new("github", "gh", &[("create_pr".into(), "pr".into())], 55);
        assert_eq!(naming.expose("get"), "gh__get");
        assert_eq!(naming.expose("create_pr"), "gh__pr");
        assert_eq!(naming.guess_original("gh__pr"), Some("create_pr"));
        assert_eq!(naming.guess_original("files__pr"), None);
        assert_eq!(Naming::new("github", "", &[], 55).expose("get"), "get");
    }

    proptest::proptest! {
        #[test]
        fn any_two_names_stay_apart_and_within_bounds(
            server in "[a-z][a-z .]{0,70}", one in "\\PC{1,80}", other in "\\PC{1,80}", max in 16..65usize,
        ) {
            let naming = Naming::new(&server, &server, &[], max);
            let exposed = naming.expose(&one);
            assert!(exposed.len() <= max && exposed.chars().all(is_allowed));
            assert_eq!(exposed == naming.expose(&other), one == other);
            assert!(naming.guess_original(&exposed).is_some());
        }
    }
}
