//! One spelling for a JSON value, to compare it by and to show it to a person. Members are
//! sorted and strings respelled; numbers keep every digit, and a repeated member stays repeated.

use std::fmt::Write;

use itertools::Itertools;

use super::Raw;

/// The largest value that is made canonical. Opening a value costs its size at each level, so a
/// larger one is taken as it is written.
pub const MAX_OPENED: u64 = 1 << 20;
const MAX_INDENT: usize = 8;

/// The canonical, indented text of a value. It must be in memory, with its nesting already bounded.
pub fn text(value: &Raw) -> String {
    if value.size() > MAX_OPENED {
        return value.json().unwrap_or_default().to_owned();
    }
    let mut out = String::new();
    write(value, 0, &mut out);
    out
}

fn write(value: &Raw, depth: usize, out: &mut String) {
    let (brackets, children);
    if let Some(object) = value.is_object().then(|| value.object()).flatten() {
        let members = object.iter().sorted_by_key(|(key, _)| key.as_bytes());
        children = Vec::from_iter(members.cloned().map(|(key, value)| (Some(key), value)));
        brackets = ['{', '}'];
    } else if let Some(items) = value.is_array().then(|| value.items()).flatten() {
        children = Vec::from_iter(items.into_iter().map(|item| (None, item)));
        brackets = ['[', ']'];
    } else {
        let respelled = value.string().map(|text| Raw::of(&text));
        let json = respelled.as_ref().unwrap_or(value).json();
        return out.push_str(&visible(json.unwrap_or_default()));
    }
    let new_line =
        |depth: usize, out: &mut String| _ = write!(out, "\n{:1$}", "", 2 * depth.min(MAX_INDENT));
    out.push(brackets[0]);
    for (index, (key, child)) in children.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        new_line(depth + 1, out);
        if let Some(key) = key {
            let name = visible(&String::from_utf8_lossy(key.as_bytes()));
            let _ = write!(out, "\"{name}\": ");
        }
        write(child, depth + 1, out);
    }
    if !children.is_empty() {
        new_line(depth, out);
    }
    out.push(brackets[1]);
}

/// Escapes the characters that would hide or reorder text on a screen, or drive a terminal.
pub fn visible(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let is_invisible = matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e01ef}');
        if c.is_control() || is_invisible {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(c);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(json: &'static str) -> String {
        text(&Raw::literal(json))
    }

    #[test]
    fn spelling_makes_no_difference_and_digits_do() {
        assert_eq!(
            of(r#"{"b":["\u0061",{}], "a":1.10}"#),
            "{\n  \"a\": 1.10,\n  \"b\": [\n    \"a\",\n    {}\n  ]\n}"
        );
        assert_ne!(
            of("[123456789012345678901234567890]"),
            of("[123456789012345678901234567891]")
        );
        assert_ne!(of(r#"{"a":1,"a":2}"#), of(r#"{"a":2,"a":1}"#));
    }

    #[test]
    fn nothing_stays_invisible() {
        assert_eq!(
            of("\"a\u{202e}b\u{e0041}\u{9b}\""),
            r#""a\u202eb\udb40\udc41\u009b""#
        );
    }
}
