//! Cuts text on character boundaries, to the room that it takes once it is written as JSON.

/// The longest start of `text` that takes at most `room` bytes.
pub fn head(text: &str, room: usize) -> &str {
    &text[..fitting(text.chars(), room)]
}

/// The longest end of `text` that takes at most `room` bytes.
pub fn tail(text: &str, room: usize) -> &str {
    &text[text.len() - fitting(text.chars().rev(), room)..]
}

pub fn size(text: &str) -> usize {
    text.chars().map(escaped_size).sum()
}

fn fitting(characters: impl Iterator<Item = char>, room: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|character| {
        used += escaped_size(*character);
        used <= room
    });
    fitting.map(char::len_utf8).sum()
}

fn escaped_size(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        ..'\u{20}' => 6,
        _ => character.len_utf8(),
    }
}
