//! Merging servers' instructions so that none crowds out the others.

use itertools::Itertools;

/// The size of the merged text in bytes. Claude Code truncates at 4,096 UTF-16 units, and a text
/// never has more of those than bytes.
const LIMIT: usize = 4096;
/// Codex shows this much of the first line up front.
const FIRST_LINE: usize = 250;
/// The fewest bytes worth giving to one server.
const SHORTEST_SHARE: usize = 60;
const ELLIPSIS: &str = "…";

pub struct ServerInstructions<'a> {
    pub server: &'a str,
    pub prefix: &'a str,
    pub instructions: Option<String>,
}

pub fn merge(parts: &[ServerInstructions]) -> Option<String> {
    let names = parts.iter().map(|part| part.server).join(", ");
    let summary = format!("A gateway to these MCP servers: {names}.");
    let mut merged = shorten(&summary, FIRST_LINE);

    let section = |part: &ServerInstructions| {
        let text = Some(part.instructions.as_ref()?.trim()).filter(|text| !text.is_empty())?;
        let naming = match part.prefix {
            "" => String::new(),
            prefix => format!(" (tools: {prefix}__*)"),
        };
        Some(format!("\n\n# {}{naming}\n{text}", part.server))
    };
    let budget = LIMIT - merged.len();
    let sections = parts.iter().filter_map(section);
    let sections = Vec::from_iter(sections.take(budget / SHORTEST_SHARE));
    let share = fair_share(sections.iter().map(String::len).collect(), budget);
    merged.extend(sections.iter().map(|section| shorten(section, share)));
    (!parts.is_empty()).then_some(merged)
}

/// The largest length to which every section can be truncated so that all fit in `budget`. What
/// short sections leave over goes to long ones.
fn fair_share(mut lengths: Vec<usize>, mut budget: usize) -> usize {
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - index);
        if *length > share {
            return share;
        }
        budget -= length;
    }
    usize::MAX
}

fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(bytes.saturating_sub(ELLIPSIS.len()));
    format!("{}{ELLIPSIS}", &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_instructions_stay_whole_and_long_ones_share_the_rest() {
        let (latin, chinese) = ("x".repeat(9000), "字".repeat(9000));
        let parts = [("a", &*latin), ("b", "Be brief."), ("c", &*chinese)].map(|(server, text)| {
            ServerInstructions {
                server,
                prefix: server,
                instructions: Some(text.into()),
            }
        });
        let merged = merge(&parts).unwrap();
        assert!((LIMIT - 8..=LIMIT).contains(&merged.len()));
        assert_eq!(
            merged.lines().next().unwrap(),
            "A gateway to these MCP servers: a, b, c."
        );
        assert!(merged.contains("# b (tools: b__*)\nBe brief.\n"));
        assert!(
            merged
                .matches('x')
                .count()
                .abs_diff(3 * merged.matches('字').count())
                < 4
        );
    }
}
