//! Widens a tool's `outputSchema` so that it admits the notice of a spilled result too.

use percent_encoding::percent_decode_str;

use super::notice;
use crate::protocol::{Object, Raw};

/// The pointer to the tool's own schema within the widened one.
const BRANCH: &str = "#/anyOf/0";
const MAX_DEPTH: usize = 64;

/// Gives `{anyOf: [schema, notice]}`, with references pointing where they did, or `None` for a
/// schema whose meaning that might change.
pub fn widen_output_schema(schema: &Raw) -> Option<Raw> {
    let schema = schema.object()?;
    let has_any_of = |uri: &str| uri.contains("//json-schema.org/") && !uri.contains("draft-03");
    let dialect = schema.string("$schema");
    if dialect.is_some_and(|uri| !has_any_of(&uri)) {
        return None;
    }
    let rewriter = RefRewriter {
        root_has_id: has_own_base(&schema),
    };
    let (mut root, mut branch) = (Object::new(), Object::new());
    for (key, value) in rewriter.keywords(&schema, true, MAX_DEPTH)?.iter() {
        let name = key.name();
        if name == "type" && value.string().is_some_and(|name| name == "object") {
            root.set("type", value.clone());
        }
        let stays = stays_at_root(&name) || (name == "$id" && rewriter.root_has_id);
        let destination = if stays { &mut root } else { &mut branch };
        destination.push(key.clone(), value.clone());
    }
    root.set("anyOf", Raw::array([branch.to_raw(), notice::SCHEMA]));
    Some(root.to_raw())
}

/// Whether a keyword stays at the root. These constrain nothing, and readers look for them there.
fn stays_at_root(keyword: &str) -> bool {
    matches!(
        keyword,
        "$schema" | "$vocabulary" | "$defs" | "definitions" | "title" | "description"
    ) || keyword.starts_with("x-")
}

/// Whether the schema's `$id` sets a base URI. In older drafts, one that is only a fragment is an
/// anchor instead.
fn has_own_base(schema: &Object) -> bool {
    schema
        .string("$id")
        .is_some_and(|id| !id.is_empty() && !id.starts_with('#'))
}

/// Rewrites references for the move. `in_root` is false below a schema with an `$id` of its own,
/// where a pointer starts at that schema.
struct RefRewriter {
    root_has_id: bool,
}

impl RefRewriter {
    fn keywords(&self, schema: &Object, in_root: bool, depth: usize) -> Option<Object> {
        let mut moved = Object::new();
        for (key, value) in schema.iter() {
            let value = match &*key.name() {
                "$ref" => self.reference(value, in_root)?,
                // These resolve by the path that validation took, which now starts elsewhere.
                "$dynamicRef" | "$recursiveRef" => return None,
                // Draft 4's `$id`, and nothing at all in later drafts.
                "id" if value.is_string() => return None,
                // Data must stay as it is, yet a pointer could make a schema of it.
                "const" | "enum" | "default" | "examples" => {
                    (!value.json()?.contains("\"$ref\"")).then(|| value.clone())?
                }
                "properties" | "patternProperties" | "dependentSchemas" | "dependencies"
                | "dependentRequired" | "$defs" | "definitions" => {
                    self.named(value, in_root, depth)?
                }
                _ => self.schemas(value, in_root, depth)?,
            };
            moved.push(key.clone(), value);
        }
        Some(moved)
    }

    /// Rewrites an object whose keys are names and not keywords, such as `properties`.
    fn named(&self, value: &Raw, in_root: bool, depth: usize) -> Option<Raw> {
        let Some(mut schemas) = value.object() else {
            return Some(value.clone());
        };
        for schema in schemas.values_mut() {
            *schema = self.schemas(schema, in_root, depth)?;
        }
        schemas.string("$ref").is_none().then(|| schemas.to_raw())
    }

    /// Rewrites a schema or a list of schemas. Any other value is returned unchanged.
    fn schemas(&self, value: &Raw, in_root: bool, depth: usize) -> Option<Raw> {
        let depth = depth.checked_sub(1)?;
        if value.is_object() {
            let schema = value.object()?;
            let in_root = in_root && !has_own_base(&schema);
            Some(self.keywords(&schema, in_root, depth)?.to_raw())
        } else if value.is_array() {
            let items = value.items()?;
            let moved = items.iter().map(|item| self.schemas(item, in_root, depth));
            moved.collect::<Option<Vec<Raw>>>().map(Raw::array)
        } else {
            Some(value.clone())
        }
    }

    fn reference(&self, value: &Raw, in_root: bool) -> Option<Raw> {
        let reference = value.string()?;
        let Some(fragment) = reference.strip_prefix('#') else {
            // Such a reference might name the root.
            return (!self.root_has_id && !reference.is_empty()).then(|| value.clone());
        };
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        // Validators disagree on whether this is the root.
        if pointer == "/" {
            return None;
        }
        let moves = match pointer.strip_prefix('/') {
            Some(path) => !path.split('/').next().is_some_and(stays_at_root),
            None => pointer.is_empty(),
        };
        Some(if in_root && moves {
            Raw::of(&format!("{BRANCH}{fragment}"))
        } else {
            value.clone()
        })
    }
}
