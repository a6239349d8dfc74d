//! Classifies a block of a tool's `content`, or an item of a resource's `contents`.

use std::io;

use super::escape;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Cursor};

const MAX_MIME_TYPE: usize = 100;
const MAX_LABEL: u64 = 256;

/// Whether a result answers `tools/call` or `resources/read`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ResultKind {
    #[default]
    Tool,
    Resource,
}

impl ResultKind {
    /// The member that holds the blocks.
    pub fn list(self) -> &'static str {
        match self {
            ResultKind::Tool => "content",
            ResultKind::Resource => "contents",
        }
    }
}

pub struct Binary {
    pub base64: Raw,
    pub mime_type: String,
}

pub enum ContentBlock {
    Text(Raw),
    Binary(Binary),
    /// A `ui://` resource, which the model does not see.
    ForHost,
    Other,
}

/// What a block contains besides its text or data and its type.
pub enum Remainder {
    Nothing,
    /// The URI and other members of a resource item, which are small enough to repeat in the
    /// notice.
    Label(Raw),
    /// Other members, which are lost unless the block's JSON is stored too.
    More,
}

impl ContentBlock {
    pub fn of(raw: &Raw, kind: ResultKind) -> io::Result<(ContentBlock, Remainder)> {
        let mut block = members_of(raw);
        if kind == ResultKind::Resource {
            let (content, member) = ContentBlock::of_resource(&block)?;
            let members = block.len();
            block.remove(member);
            let is_label = block.len() + 1 == members && block.size() <= MAX_LABEL;
            let label = is_label.then(|| Remainder::Label(block.to_raw()));
            return Ok((content, label.unwrap_or(Remainder::More)));
        }
        let (content, is_plain) = match &*block.string("type").unwrap_or_default() {
            "text" => (ContentBlock::of_member(&block, "text")?, block.len() == 2),
            "image" | "audio" => {
                let is_plain = block.len() == 3 && mime_type(&block).is_some();
                (ContentBlock::of_member(&block, "data")?, is_plain)
            }
            "resource" => {
                let resource = block.get("resource").map(members_of).unwrap_or_default();
                (ContentBlock::of_resource(&resource)?.0, false)
            }
            _ => (ContentBlock::Other, false),
        };
        if is_plain {
            return Ok((content, Remainder::Nothing));
        }
        Ok((content, Remainder::More))
    }

    /// Classifies a resource item, and names the member that holds its content.
    fn of_resource(resource: &Object) -> io::Result<(ContentBlock, &'static str)> {
        let uri = resource.string("uri").unwrap_or_default();
        Ok(match ContentBlock::of_member(resource, "text")? {
            _ if uri.starts_with("ui://") => (ContentBlock::ForHost, "text"),
            ContentBlock::Other => (ContentBlock::of_member(resource, "blob")?, "blob"),
            text => (text, "text"),
        })
    }

    /// Classifies a block by the member that holds its content, which is `text` or else base64.
    fn of_member(holder: &Object, member: &str) -> io::Result<ContentBlock> {
        let value = holder.get(member).cloned().unwrap_or(Raw::NULL);
        Ok(match Cursor::new(&value).peek()? {
            Some(b'"') if member == "text" => ContentBlock::Text(value),
            Some(b'"') => ContentBlock::Binary(Binary {
                base64: value,
                mime_type: mime_type(holder).unwrap_or("application/octet-stream".into()),
            }),
            _ => ContentBlock::Other,
        })
    }
}

fn mime_type(holder: &Object) -> Option<String> {
    let name = holder.string("mimeType")?;
    (name.len() <= MAX_MIME_TYPE && escape::size(&name) == name.len()).then(|| name.into())
}

/// The members of an object. A value that cannot be parsed has none, and so is stored as it is.
fn members_of(value: &Raw) -> Object {
    let opened = spool::open_blocking(value);
    opened.unwrap_or_default().unwrap_or_default()
}
