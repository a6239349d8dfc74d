//! The patterns by which rules and profiles name servers and tools.

use wildmatch::WildMatch;

/// The server name that the gateway's own tools go by.
pub const RESERVED_NAME: &str = "trunkline";

/// The server or tool that a pattern is matched against, by its original names.
#[derive(Clone, Copy, Debug)]
pub struct PatternTarget<'a> {
    pub server: &'a str,
    /// `None` for a server's prompts and resources, which only whole-server patterns cover.
    pub tool: Option<&'a str>,
}

impl<'a> PatternTarget<'a> {
    pub fn tool(server: &'a str, tool: &'a str) -> Self {
        let tool = Some(tool);
        PatternTarget { server, tool }
    }
}

/// `server`, `server__tool`, or a glob of either.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{text}")]
pub struct Pattern {
    text: String,
    /// The pattern as written, and without Claude Code's `mcp__` prefix. Both are kept because a
    /// server may itself be named `mcp`.
    forms: Vec<PatternForm>,
    tool_set: Option<ToolSet>,
}

/// Some tools of one server by their exact names, or with `inverted` all its others.
#[derive(Clone, Debug)]
struct ToolSet {
    server: String,
    tools: Vec<String>,
    inverted: bool,
}

/// One form of a pattern, compiled to match servers and full tool names.
#[derive(Clone, Debug)]
struct PatternForm {
    server: WildMatch,
    glob: String,
    tool: WildMatch,
    /// The longest run without a wildcard. Most names lack it, and are ruled out quickly.
    literal: String,
}

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        let form = |glob: &str| {
            let longest_run = glob.split(['*', '?']).max_by_key(|run| run.len());
            PatternForm {
                server: WildMatch::new(glob.strip_suffix("__*").unwrap_or(glob)),
                glob: glob.to_owned(),
                tool: WildMatch::new(glob),
                literal: longest_run.unwrap_or_default().to_owned(),
            }
        };
        let unprefixed = text.strip_prefix("mcp__").filter(|rest| *rest != "*");
        Pattern {
            text: text.to_owned(),
            forms: unprefixed.into_iter().chain([text]).map(form).collect(),
            tool_set: None,
        }
    }

    /// A pattern for exactly these tools of a server, or with `inverted` for all its others. It has
    /// no globs, so names from another client's file cannot match a second server.
    pub fn tools_named(server: &str, tools: Vec<String>, inverted: bool) -> Pattern {
        let but = if inverted { "all but " } else { "" };
        Pattern {
            text: format!("{server}: {but}{}", tools.join(", ")),
            forms: Vec::new(),
            tool_set: Some(ToolSet {
                server: server.to_owned(),
                tools,
                inverted,
            }),
        }
    }

    pub fn matches(&self, PatternTarget { server, tool }: PatternTarget) -> bool {
        self.covers(server)
            || tool.is_some_and(|tool| {
                self.reaches(server)
                    && self.matches_tool(server, tool, &format!("{server}__{tool}"))
            })
    }

    /// Whether the pattern spells out the server name of the gateway's own tools.
    pub fn names_built_in(&self) -> bool {
        let mut forms = self.forms.iter();
        forms.any(|form| form.glob.split("__").next() == Some(RESERVED_NAME))
    }

    /// Whether the pattern matches all of `server`.
    pub(super) fn covers(&self, server: &str) -> bool {
        let mut forms = self.forms.iter();
        forms.any(|form| form.server.matches(server))
    }

    /// Whether the pattern matches a tool by name, as opposed to covering its whole server.
    pub(super) fn matches_tool(&self, server: &str, tool: &str, full_name: &str) -> bool {
        if let Some(tool_set) = &self.tool_set {
            let is_named = || tool_set.tools.iter().any(|name| name == tool);
            return tool_set.server == server && is_named() != tool_set.inverted;
        }
        self.forms
            .iter()
            .any(|form| full_name.contains(&form.literal) && form.tool.matches(full_name))
    }

    /// Substrings of which a tool's full name must contain at least one for `matches_tool` to be
    /// true.
    pub(super) fn literals(&self) -> impl Iterator<Item = &String> {
        let literals = self.forms.iter().map(|form| &form.literal);
        literals.chain(self.tool_set.iter().map(|tool_set| &tool_set.server))
    }

    /// Whether the pattern could match one tool of `server` and not another.
    pub fn singles_out_tools_of(&self, server: &str) -> bool {
        self.reaches(server) && !self.covers(server)
    }

    /// Whether both patterns could match the same item of `server`. It returns true when in doubt.
    pub fn overlaps(&self, other: &Pattern, server: &str) -> bool {
        let share_a_tool = || {
            let mut own = self.forms.iter();
            own.any(|one| other.forms.iter().any(|other| one.overlaps(other)))
        };
        self.reaches(server)
            && other.reaches(server)
            && (self.covers(server) || other.covers(server) || share_a_tool())
    }

    /// Whether the pattern covers `server` or could match one of its tools, whatever they are.
    pub fn reaches(&self, server: &str) -> bool {
        let may_start_with_server = |form: &PatternForm| {
            let mut glob = form.glob.chars();
            for wanted in server.chars().chain("__".chars()) {
                match glob.next() {
                    Some('*') => return true,
                    Some(next) if next == '?' || next == wanted => {}
                    _ => return false,
                }
            }
            true
        };
        self.forms.iter().any(may_start_with_server)
            || self.covers(server)
            || self.tool_set.iter().any(|tools| tools.server == server)
    }
}

impl PatternForm {
    /// Two globs with wildcards are compared by what comes before their first and after their last.
    fn overlaps(&self, other: &PatternForm) -> bool {
        let [one, another] = [self, other].map(|form| Vec::from_iter(form.glob.split(['*', '?'])));
        match (&one[..], &another[..]) {
            ([start, .., end], [other_start, .., other_end]) => {
                (start.starts_with(other_start) || other_start.starts_with(start))
                    && (end.ends_with(other_end) || other_end.ends_with(end))
            }
            _ => self.tool.matches(&other.glob) || other.tool.matches(&self.glob),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_server_spellings_cover_prompts_and_resources() {
        for text in ["gh", "gh__*", "mcp__gh", "mcp__gh__*", "g*", "*"] {
            let pattern = Pattern::new(text);
            assert!(pattern.covers("gh"), "{text}");
            assert!(pattern.matches(PatternTarget::tool("gh", "x")), "{text}");
        }
        assert!(!Pattern::new("gh").matches(PatternTarget::tool("gh2", "x")));
    }

    #[test]
    fn tool_patterns_cover_tools_alone() {
        for text in ["gh__get_*", "mcp__gh__get_repo", "*__get_repo", "*get*"] {
            let pattern = Pattern::new(text);
            assert!(
                pattern.matches(PatternTarget::tool("gh", "get_repo")),
                "{text}"
            );
            assert!(
                !pattern.matches(PatternTarget::tool("gh", "put_repo")),
                "{text}"
            );
            assert!(!pattern.covers("gh"), "{text}");
            assert!(pattern.reaches("gh"), "{text}");
        }
    }

    #[test]
    fn a_pattern_for_another_server_does_not_reach() {
        assert!(!Pattern::new("gh__get_*").reaches("files"));
        assert!(!Pattern::new("g?").reaches("files"));
    }

    proptest::proptest! {
        #[test]
        fn a_pattern_matches_what_its_glob_does(
            glob in "[ab_*?é]{1,7}", server in "[abé]{1,2}", tool in "[ab_]{1,3}",
        ) {
            let of_server = WildMatch::new(glob.strip_suffix("__*").unwrap_or(&glob));
            let expected = of_server.matches(&server)
                || WildMatch::new(&glob).matches(&format!("{server}__{tool}"));
            assert_eq!(Pattern::new(&glob).matches(PatternTarget::tool(&server, &tool)), expected);
        }
    }
}
