//! The kinds of work: what a client asks, and what a server answers.

use std::iter;
use std::sync::LazyLock;

use bytes::Bytes;
use serde_json::Value;

use crate::payload::{self, HUGE_TEXT, TEXT};
use crate::shape::Shape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    SmallCall,
    TextResult,
    RowsResult,
    LargeArguments,
    HugeResult,
    GiantResult,
    Shaped(Shape),
    ListTools,
    GetPrompt,
    ReadResource,
}

/// The tool whose result is too large to be built: `pieces` fills it in as it is sent.
pub const GIANT: &str = "giant";
const GAP: &str = "<gap>";
/// How many times `HUGE_TEXT` makes 100 MB.
pub const GIANT_REPEATS: usize = 96;

pub const PROMPT: &str = "greeting";

const TOOLS: [(&str, Work); 11] = [
    ("small", Work::SmallCall),
    ("text", Work::TextResult),
    ("rows", Work::RowsResult),
    ("arguments", Work::LargeArguments),
    ("huge", Work::HugeResult),
    (GIANT, Work::GiantResult),
    ("chinese", Work::Shaped(Shape::Chinese)),
    ("escaped", Work::Shaped(Shape::EscapedChinese)),
    ("quoted", Work::Shaped(Shape::QuotedJson)),
    ("deep", Work::Shaped(Shape::Deep)),
    ("image", Work::Shaped(Shape::Image)),
];

static LISTED: LazyLock<String> = LazyLock::new(|| Value::from(tools()).to_string());

pub fn server_name(index: usize) -> String {
    format!("server{index}")
}

/// A server that pads its small results, its prompt, its resource and its rows to `bytes`.
pub fn padded_name(index: usize, bytes: usize) -> String {
    format!("{}-{bytes}", server_name(index))
}

pub fn resource_uri(server: &str) -> String {
    format!("bench://{server}/readme")
}

pub fn tools() -> Vec<Value> {
    payload::tools(&TOOLS.map(|(name, _)| name))
}

/// The bytes of a message that may hold the giant result.
pub fn pieces(message: &str) -> Vec<Bytes> {
    let copy = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let Some((head, tail)) = message.split_once(GAP) else {
        return vec![copy(message)];
    };
    let filling = iter::repeat_n(Bytes::from_static(HUGE_TEXT.as_bytes()), GIANT_REPEATS);
    iter::once(copy(head))
        .chain(filling)
        .chain([copy(tail)])
        .collect()
}

impl Work {
    pub fn of_tool(tool: &str) -> Option<Self> {
        TOOLS
            .iter()
            .find(|(name, _)| *name == tool)
            .map(|(_, work)| *work)
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::ListTools => "tools/list",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            _ => "tools/call",
        }
    }

    /// The tool, prompt or resource that is asked for. `prefix` is what the proxy puts before names.
    pub fn target(self, server: &str, prefix: &str) -> Option<String> {
        match self {
            Self::GetPrompt => Some(format!("{prefix}{PROMPT}")),
            Self::ReadResource => Some(resource_uri(server)),
            _ => {
                let (tool, _) = TOOLS.iter().find(|(_, work)| *work == self)?;
                Some(format!("{prefix}{tool}"))
            }
        }
    }

    /// The members of a request's `params`.
    pub fn params(self, target: &str, tag: u64) -> String {
        match self {
            Self::ListTools => String::new(),
            Self::ReadResource => format!(r#""uri":"{target}""#),
            Self::LargeArguments => {
                format!(
                    r#""name":"{target}","arguments":{{"tag":"{tag}","text":"{}"}}"#,
                    *TEXT
                )
            }
            _ => format!(r#""name":"{target}","arguments":{{"tag":"{tag}"}}"#),
        }
    }

    /// The members of a server's result. They name the server and repeat the request's tag, so
    /// that an answer that went astray is wrong even under the right id.
    pub fn result(self, server: &str, tag: &str) -> String {
        let size = server
            .rsplit_once('-')
            .and_then(|(_, size)| size.parse().ok())
            .unwrap_or(0);
        let padding = payload::padding(size);
        let block = |rest: &str| format!(r#"{{"type":"text","text":"{server} {tag} {rest}"}}"#);
        match self {
            Self::SmallCall | Self::LargeArguments => {
                format!(r#""content":[{}]"#, block(&[padding, "done"].concat()))
            }
            Self::TextResult => format!(r#""content":[{}]"#, block(&TEXT)),
            Self::HugeResult => format!(r#""content":[{}]"#, block(&HUGE_TEXT)),
            Self::GiantResult => format!(r#""content":[{}]"#, block(GAP)),
            Self::Shaped(shape) => shape.result(&block("done")),
            Self::RowsResult => format!(
                r#""content":[{}],"structuredContent":{{"rows":{}}}"#,
                block("rows"),
                payload::rows(size)
            ),
            Self::ListTools => format!(r#""tools":{}"#, *LISTED),
            Self::GetPrompt => {
                format!(
                    r#""messages":[{{"role":"user","content":{}}}]"#,
                    block(&[padding, "hello"].concat())
                )
            }
            Self::ReadResource => format!(
                r#""contents":[{{"uri":"{}","mimeType":"text/plain","text":"{padding}About {server}"}}]"#,
                resource_uri(server)
            ),
        }
    }
}
