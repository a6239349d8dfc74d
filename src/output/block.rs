//! Tells what a block of a tool's `content`, or an item of a resource's `contents`, carries.

use std::io;

use super::escape;
use crate::protocol::{Object, Raw};
use crate::spool::{self, Cursor};

const MAX_MIME_TYPE: usize = 100;
const MAX_LABEL: u64 = 256;

/// Which request a result answers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Tool,
    Resource,
}

impl Form {
    /// The member that holds the blocks.
    pub fn list(self) -> &'static str {
        match self {
            Form::Tool => "content",
            Form::Resource => "contents",
        }
    }
}

pub struct Binary {
    pub base64: Raw,
    pub mime_type: String,
}

pub enum Block {
    Text(Raw),
    Binary(Binary),
    /// A `ui://` resource, which the model does not see.
    ForHost,
    Other,
}

/// What a block has besides its text or its data and their type.
pub enum Rest {
    Nothing,
    /// The URI and the other members of a resource's item, which are few enough to be repeated.
    Label(Raw),
    More,
}

impl Block {
    pub fn of(raw: &Raw, form: Form) -> io::Result<(Block, Rest)> {
        let mut block = members_of(raw);
        if form == Form::Resource {
            let (kind, member) = Block::of_resource(&block)?;
            let members = block.len();
            block.remove(member);
            let is_label = block.len() + 1 == members && block.size() <= MAX_LABEL;
            let label = is_label.then(|| Rest::Label(block.to_raw()));
            return Ok((kind, label.unwrap_or(Rest::More)));
        }
        let (kind, is_plain) = match &*block.string("type").unwrap_or_default() {
            "text" => (Block::text(&block)?, block.len() == 2),
            "image" | "audio" => (
                Block::binary(&block, "data")?,
                block.len() == 3 && mime_type(&block).is_some(),
            ),
            "resource" => {
                let resource = block.get("resource").map(members_of).unwrap_or_default();
                (Block::of_resource(&resource)?.0, false)
            }
            _ => (Block::Other, false),
        };
        Ok((kind, if is_plain { Rest::Nothing } else { Rest::More }))
    }

    /// Also names the member that holds the bulk.
    fn of_resource(resource: &Object) -> io::Result<(Block, &'static str)> {
        let uri = resource.string("uri").unwrap_or_default();
        Ok(match Block::text(resource)? {
            _ if uri.starts_with("ui://") => (Block::ForHost, "text"),
            Block::Other => (Block::binary(resource, "blob")?, "blob"),
            text => (text, "text"),
        })
    }

    fn text(holder: &Object) -> io::Result<Block> {
        Ok(string_member(holder, "text")?.map_or(Block::Other, Block::Text))
    }

    fn binary(holder: &Object, member: &str) -> io::Result<Block> {
        Ok(
            string_member(holder, member)?.map_or(Block::Other, |base64| {
                let mime_type = mime_type(holder).unwrap_or("application/octet-stream".into());
                Block::Binary(Binary { base64, mime_type })
            }),
        )
    }
}

fn mime_type(holder: &Object) -> Option<String> {
    let name = holder.string("mimeType")?;
    (name.len() <= MAX_MIME_TYPE && escape::size(&name) == name.len()).then(|| name.into())
}

/// What cannot be opened has no members to us, and so is stored as it stands.
fn members_of(value: &Raw) -> Object {
    spool::open_blocking(value)
        .ok()
        .flatten()
        .unwrap_or_default()
}

fn string_member(object: &Object, name: &str) -> io::Result<Option<Raw>> {
    let Some(value) = object.get(name) else {
        return Ok(None);
    };
    Ok((Cursor::new(value).peek()? == Some(b'"')).then(|| value.clone()))
}
