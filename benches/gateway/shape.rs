//! Payloads unlike English prose and flat rows, each of which is hard on a parser in its own way.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::payload::filled;

const SIZE: usize = 24 << 10;
const CHINESE: &str = "夜车十点离开港口，日出时到达山区。货车在侧线上等候，信号开放后才跟上去。";
/// Under the 128 at which serde_json, in the checker and in the peer, gives up.
const DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Chinese,
    /// As Python's `json` writes it by default.
    EscapedChinese,
    /// JSON inside a text block, as many tools answer.
    QuotedJson,
    Deep,
    Image,
}

impl Shape {
    /// A result's members, with `first` as its first block.
    pub fn result(self, first: &str) -> String {
        let text = |text: &str| format!(r#""content":[{first},{{"type":"text","text":"{text}"}}]"#);
        match self {
            Self::Chinese => text(&PLAIN_CHINESE),
            Self::EscapedChinese => text(&ESCAPED_CHINESE),
            Self::QuotedJson => text(&QUOTED_JSON),
            Self::Deep => format!(
                r#""content":[{first}],"structuredContent":{{"trees":{}}}"#,
                *TREES
            ),
            Self::Image => format!(
                r#""content":[{first},{{"type":"image","mimeType":"image/png","data":"{}"}}]"#,
                *IMAGE
            ),
        }
    }
}

static PLAIN_CHINESE: LazyLock<String> = LazyLock::new(|| filled(&[CHINESE, r"\n"], SIZE));

static ESCAPED_CHINESE: LazyLock<String> = LazyLock::new(|| {
    let units = CHINESE.encode_utf16().map(|unit| format!(r"\u{unit:04x}"));
    filled(&[&units.collect::<String>(), r"\n"], SIZE)
});

static QUOTED_JSON: LazyLock<String> = LazyLock::new(|| {
    let record = json!({ "id": 7, "path": r"C:\depot\logs", "tags": ["a", "b"], "ok": true });
    let quoted = Value::from(format!("{record:#},\n")).to_string();
    filled(&[&quoted[1..quoted.len() - 1]], SIZE)
});

static TREES: LazyLock<String> = LazyLock::new(|| {
    let tree = (0..DEPTH / 2).fold(
        json!(null),
        |inner, level| json!({ "level": level, "children": [inner] }),
    );
    Value::from(vec![tree; 16]).to_string()
});

/// 300 KB, as of a screenshot.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let mut bytes = vec![0; 225_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    STANDARD.encode(bytes)
});
