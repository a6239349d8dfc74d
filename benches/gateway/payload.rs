//! The bulk of the messages, as JSON text that is the same in every run.

use std::sync::LazyLock;

use serde_json::{Value, json};

const TOOLS_PER_SERVER: usize = 50;

/// The inside of a JSON string of 24 KiB.
pub static TEXT: LazyLock<String> = LazyLock::new(|| escaped_text(24 << 10));

/// The inside of a JSON string of 1 MiB.
pub static HUGE_TEXT: LazyLock<String> = LazyLock::new(|| escaped_text(1 << 20));

/// An array of 300 small objects, about 20 KB.
pub static ROWS: LazyLock<String> = LazyLock::new(|| {
    let row = |number: u32| {
        json!({
            "id": number,
            "name": format!("item {number}"),
            "price": f64::from(number) + 0.25,
            "active": number.is_multiple_of(3),
            "tags": ["a", "b"],
        })
    };
    (0..300).map(row).collect::<Value>().to_string()
});

/// The inside of a JSON string of whole lines, of at most that many bytes and at most 10 MiB.
pub fn padding(bytes: usize) -> &'static str {
    static MOST: LazyLock<String> = LazyLock::new(|| escaped_text(10 << 20));
    let text = if bytes <= TEXT.len() { &TEXT } else { &MOST };
    let end = text[..text.floor_char_boundary(bytes)].rfind(r"\n");
    &text[..end.map_or(0, |end| end + 2)]
}

/// An array of `ROWS` over and over, of at most that many bytes but with each row at least once.
pub fn rows(bytes: usize) -> String {
    let copies = vec![&ROWS[1..ROWS.len() - 1]; (bytes / ROWS.len()).max(1)];
    format!("[{}]", copies.join(","))
}

/// Lines of about 80 bytes. Real text has escapes and is not all ASCII, and both slow a parser.
fn escaped_text(bytes: usize) -> String {
    const LINES: [&str; 4] = [
        r"The night train leaves the harbour at ten and reaches the mountains by sunrise.\n",
        r"Freight waits in the siding until the signal clears, then follows at a distance.\n",
        r#"A board above the platform says \"on time\" for every service but the last one.\n"#,
        r"Passengers for Zürich change at the junction, where the café stays open all night.\n",
    ];
    filled(&LINES, bytes)
}

/// As many of `lines`, over and over, as fit in `bytes`.
pub fn filled(lines: &[&str], bytes: usize) -> String {
    let mut text = String::with_capacity(bytes);
    for line in lines.iter().cycle() {
        if text.len() + line.len() > bytes {
            break;
        }
        text.push_str(line);
    }
    text
}

/// One server's tools: those that are called, then others up to the full number.
pub fn tools(called: &[&str]) -> Vec<Value> {
    let others = (called.len()..TOOLS_PER_SERVER).map(|number| format!("tool_{number}"));
    let definition = |name: String| {
        json!({
            "name": name,
            "description": format!("Runs the {name} operation and returns what it found."),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "tag": { "type": "string", "description": "Comes back in the result" },
                    "text": { "type": "string", "description": "The text to work on" },
                },
                "required": ["tag"],
            },
        })
    };
    let called = called.iter().map(|&name| name.to_owned());
    called.chain(others).map(definition).collect()
}
