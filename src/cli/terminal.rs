//! Terminal output: tables, colour, and the escaping of untrusted text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::{ColumnConstraint, ContentArrangement, presets};
use console::{Style, Term};
use itertools::Itertools;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::CliError;

/// Makes untrusted text safe for one line of a terminal, by escaping line breaks, control sequences
/// and characters that hide or reorder text.
pub use crate::protocol::canonical::visible as safe;

/// The last column of a table is not wrapped if it would be narrower than this.
const MIN_WRAP_WIDTH: u16 = 24;
const GAP: u16 = 2;
/// Ends the segment that a tone's mark began.
const END_MARK: char = '\u{200b}';

/// The meaning of a piece of text, which selects its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Tone {
    Good,
    Warning,
    Bad,
    Faint,
    Strong,
}

impl Tone {
    fn style(self) -> Style {
        let style = Style::new().force_styling(true);
        match self {
            Tone::Good => style.green(),
            Tone::Warning => style.yellow(),
            Tone::Bad => style.red(),
            Tone::Faint => style.dim(),
            Tone::Strong => style.bold(),
        }
    }

    /// A placeholder for the tone during table layout. It has zero width, and `safe` escapes it in
    /// untrusted text.
    fn mark(self) -> char {
        ['\u{2060}', '\u{2061}', '\u{2062}', '\u{2063}', '\u{2064}'][self as usize]
    }
}

/// One cell of a table. Its text is always escaped.
pub struct Cell(String, Option<Tone>);

impl Cell {
    pub fn toned(tone: Tone, text: impl AsRef<str>) -> Cell {
        Cell(safe(text.as_ref()), Some(tone))
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Cell {
        Cell(safe(text.as_ref()), None)
    }
}

/// The capabilities of an output stream: colour and width.
#[derive(Clone, Copy, Default)]
pub struct Screen {
    has_colour: bool,
    /// `None` for a pipe or a file, where each row stays one line.
    width: Option<u16>,
}

impl Screen {
    pub fn stdout() -> Screen {
        if !io::stdout().is_terminal() {
            return Screen::default();
        }
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Screen {
            has_colour: !is_refused,
            width: Term::stdout().size_checked().map(|(_, columns)| columns),
        }
    }

    /// Escapes `text`, and colours it if the stream supports that.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        if self.has_colour {
            tone.style().apply_to(safe(text)).to_string()
        } else {
            safe(text)
        }
    }

    /// A coloured heading, and untrusted text indented below it.
    pub fn section(self, tone: Tone, heading: &str, text: &str) -> String {
        format!("{}\n{}", self.paint(tone, heading), block("  ", text))
    }

    /// Aligned columns, with no line break at the end. `headings` may be empty. On a terminal the
    /// last column wraps.
    pub fn table<Row: IntoIterator<Item = Cell>>(
        self,
        headings: &[&str],
        rows: impl IntoIterator<Item = Row>,
    ) -> String {
        let marked = |Cell(text, tone): Cell| match tone.filter(|_| self.has_colour) {
            Some(tone) if !text.is_empty() => format!("{}{text}{END_MARK}", tone.mark()),
            _ => text,
        };
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        if !headings.is_empty() {
            let cells = headings.iter().map(|text| Cell::toned(Tone::Faint, text));
            table.set_header(cells.map(marked));
        }
        for row in rows {
            table.add_row(row.into_iter().map(marked).collect::<Vec<_>>());
        }

        let widths = table.column_max_content_widths();
        let last = widths.len().saturating_sub(1);
        for column in table.column_iter_mut() {
            column.set_padding((0, if column.index < last { GAP } else { 0 }));
            if column.index < last {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        let needed = widths[..last].iter().fold(MIN_WRAP_WIDTH, |sum, width| {
            sum.saturating_add(*width).saturating_add(GAP)
        });
        if let Some(width) = self.width.filter(|width| *width >= needed) {
            table
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width(width);
        }
        coloured(&table.trim_fmt())
    }
}

fn coloured(marked: &str) -> String {
    let segment = |segment: &str| {
        let toned = Tone::iter().find_map(|tone| {
            let (plain, text) = segment.split_once(tone.mark())?;
            Some(format!("{plain}{}", tone.style().apply_to(text)))
        });
        toned.unwrap_or_else(|| segment.to_owned())
    };
    marked.split(END_MARK).map(segment).collect()
}

/// Escapes and indents each line of untrusted text, keeping its line breaks and tabs.
pub fn block(indent: &str, text: &str) -> String {
    let line = |line: &str| format!("{indent}{}", line.split('\t').map(safe).join("\t"));
    text.lines().map(line).join("\n")
}

/// Like `println!`, which would panic on a closed pipe.
pub fn print_line(text: impl Display) -> Result<(), CliError> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints the output of `--json`. It also escapes the terminal controls that JSON leaves as they
/// are.
pub fn print_json(value: &impl Serialize) -> Result<(), CliError> {
    let json = serde_json::to_string(value).map_err(io::Error::from)?;
    print_line(safe(&json))
}

/// A count with its noun, such as "1 server" or "2 servers".
pub fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(screen: Screen, name: &str, cause: &str) -> String {
        let rows = [
            [name.into(), Cell::toned(Tone::Bad, "failed"), cause.into()],
            ["files".into(), Cell::toned(Tone::Good, "up"), "".into()],
        ];
        screen.table(&["SERVER", "STATE", "CAUSE"], rows)
    }

    #[test]
    fn columns_align_by_width_on_the_screen_and_colour_moves_nothing() {
        let plain = "SERVER  STATE   CAUSE\n日本    failed  it ended\nfiles   up";
        assert_eq!(table(Screen::default(), "日本", "it ended"), plain);
        let screen = Screen {
            has_colour: true,
            width: Some(80),
        };
        let shown = table(screen, "日本", "it ended");
        assert!(shown.contains("\x1b[31mfailed\x1b[0m"), "{shown:?}");
        assert_eq!(console::strip_ansi_codes(&shown), plain);
    }

    #[test]
    fn only_the_last_column_wraps_and_only_where_it_has_room() {
        let cause = "word ".repeat(12);
        let at = |width| {
            let screen = Screen {
                has_colour: false,
                width,
            };
            table(screen, "a", cause.trim_end())
        };
        let wrapped = at(Some(48));
        assert!(wrapped.lines().all(|line| line.len() <= 48), "{wrapped}");
        assert!(wrapped.contains("\n                word"), "{wrapped}");
        assert_eq!(at(None).lines().count(), 3);
        assert_eq!(at(Some(20)), at(None));
    }

    #[test]
    fn untrusted_text_cannot_add_escapes_lines_or_marks() {
        let marks: String = Tone::iter().map(Tone::mark).collect();
        let hostile = format!("\x1b]0;title\x07\u{9b}2J\r\nforged\u{202e}{marks}{END_MARK}");
        let shown = table(Screen::default(), &hostile, &hostile);
        assert_eq!(shown.lines().count(), 3);
        assert!(shown.chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
        assert_eq!(block("  ", "a\tb\x1b[2J\r\nc"), "  a\tb\\u001b[2J\n  c");
    }
}
