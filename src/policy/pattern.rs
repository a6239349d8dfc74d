//! The patterns by which rules and profiles name servers and tools.

use std::fmt;

use wildmatch::WildMatch;

/// What a decision is about, by original names.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub server: &'a str,
    /// `None` for a server's prompts and resources, which only whole-server patterns cover.
    pub tool: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub fn server(server: &'a str) -> Self {
        Target { server, tool: None }
    }

    pub fn tool(server: &'a str, tool: &'a str) -> Self {
        let tool = Some(tool);
        Target { server, tool }
    }
}

/// `server`, `server__tool`, or a glob of either.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// As written, and without Claude Code's `mcp__`: a server may itself be named `mcp`.
    spellings: Vec<Spelling>,
    named: Option<Named>,
}

/// Some tools of one server by their exact names, or with `inverted` all its others.
#[derive(Clone, Debug)]
struct Named {
    server: String,
    tools: Vec<String>,
    inverted: bool,
}

#[derive(Clone, Debug)]
struct Spelling {
    server: WildMatch,
    tool: WildMatch,
}

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        let spelling = |glob: &str| Spelling {
            server: WildMatch::new(glob.strip_suffix("__*").unwrap_or(glob)),
            tool: WildMatch::new(glob),
        };
        let unprefixed = text.strip_prefix("mcp__").filter(|rest| *rest != "*");
        Pattern {
            text: text.to_owned(),
            spellings: unprefixed.into_iter().chain([text]).map(spelling).collect(),
            named: None,
        }
    }

    /// With no globs, so that names from another client's file cannot reach a second server.
    pub fn tools_named(server: &str, tools: Vec<String>, inverted: bool) -> Pattern {
        let but = if inverted { "all but " } else { "" };
        Pattern {
            text: format!("{server}: {but}{}", tools.join(", ")),
            spellings: Vec::new(),
            named: Some(Named {
                server: server.to_owned(),
                tools,
                inverted,
            }),
        }
    }

    pub fn matches(&self, target: Target) -> bool {
        if let Some(named) = &self.named {
            let is_picked = |tool| named.tools.iter().any(|name| name == tool) != named.inverted;
            return named.server == target.server && target.tool.is_some_and(is_picked);
        }
        let spellings = || self.spellings.iter();
        spellings().any(|spelling| spelling.server.matches(target.server))
            || target.tool.is_some_and(|tool| {
                let full_name = format!("{}__{tool}", target.server);
                spellings().any(|spelling| spelling.tool.matches(&full_name))
            })
    }

    /// Whether the pattern could match one tool of `server` and not another.
    pub fn singles_out_tools_of(&self, server: &str) -> bool {
        self.reaches(server) && !self.matches(Target::server(server))
    }

    /// Whether the pattern covers `server` or could match one of its tools, whatever they are.
    pub fn reaches(&self, server: &str) -> bool {
        let start = format!("{server}__");
        self.matches(Target::server(server))
            || self
                .named
                .as_ref()
                .is_some_and(|named| named.server == server)
            || self.spellings.iter().any(|spelling| {
                let glob = spelling.tool.pattern();
                let mut heads = glob
                    .char_indices()
                    .map(|(at, c)| &glob[..at + c.len_utf8()]);
                heads.any(|head| WildMatch::new(head).matches(&start))
            })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_server_spellings_cover_prompts_and_resources() {
        for text in ["gh", "gh__*", "mcp__gh", "mcp__gh__*", "g*", "*"] {
            let pattern = Pattern::new(text);
            assert!(pattern.matches(Target::server("gh")), "{text}");
            assert!(pattern.matches(Target::tool("gh", "x")), "{text}");
        }
        assert!(!Pattern::new("gh").matches(Target::tool("gh2", "x")));
    }

    #[test]
    fn tool_patterns_cover_tools_alone() {
        for text in ["gh__get_*", "mcp__gh__get_repo", "*__get_repo", "*get*"] {
            let pattern = Pattern::new(text);
            assert!(pattern.matches(Target::tool("gh", "get_repo")), "{text}");
            assert!(!pattern.matches(Target::tool("gh", "put_repo")), "{text}");
            assert!(!pattern.matches(Target::server("gh")), "{text}");
            assert!(pattern.reaches("gh"), "{text}");
        }
    }

    #[test]
    fn a_pattern_for_another_server_does_not_reach() {
        assert!(!Pattern::new("gh__get_*").reaches("files"));
        assert!(!Pattern::new("g?").reaches("files"));
    }
}
