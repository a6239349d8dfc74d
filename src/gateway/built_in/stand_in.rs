//! The two tools that stand for another request. The call is rewritten into that request before
//! any gate, so policy, limits and the audit meet exactly what a direct one would show them.

use crate::catalog::built_in::{CALL_TOOL, READ_RESOURCE};
use crate::config::RESERVED_NAME;
use crate::gateway::finish::MAX_LOADED;
use crate::gateway::{Call, Failure, Gateway};
use crate::protocol::{Method, Object, Raw, ResultType, content, strict};
use crate::spool;

#[derive(Clone, Copy, PartialEq)]
pub enum StandIn {
    ForTool,
    ForResource,
}

impl Gateway {
    /// Rewrites the call if it is to one of them. The error is the tool's result.
    pub(in crate::gateway) fn unwrap_stand_in(
        &self,
        call: &mut Call,
    ) -> Result<Option<StandIn>, Object> {
        let profile = self.layout().endpoints()[call.caller.endpoint].profile();
        let Some(profile) = profile.filter(|_| call.method == Method::CallTool) else {
            return Ok(None);
        };
        let (stand_in, target) = match own_name(&call.params).as_deref() {
            Some(CALL_TOOL) if profile.searches_tools => (StandIn::ForTool, "name"),
            Some(READ_RESOURCE) if profile.resource_tools => (StandIn::ForResource, "uri"),
            _ => return Ok(None),
        };
        let refuse = |why: String| content::tool_error(&format!("Not run: {why}."));
        let inner = call.params.get("arguments").map_or(Ok(None), Raw::open);
        let inner = inner
            .map_err(|wide| refuse(wide.to_string()))?
            .unwrap_or_default();
        strict::unambiguous(&inner, &[target, "arguments"]).map_err(refuse)?;
        let named = inner
            .get(target)
            .filter(|named| named.is_string())
            .ok_or_else(|| refuse(format!("`{target}` must be text")))?;
        // A tool's argument that is put beside `arguments` would otherwise be dropped in silence.
        let is_known =
            |name: &str| name == target || name == "arguments" && stand_in == StandIn::ForTool;
        if let Some((stray, _)) = inner.iter().find(|(key, _)| !is_known(&key.name())) {
            return Err(refuse(format!(
                "`{:.100}` is no parameter of this tool",
                stray.name()
            )));
        }
        if stand_in == StandIn::ForTool
            && matches!(own_name(&inner).as_deref(), Some(CALL_TOOL | READ_RESOURCE))
        {
            return Err(refuse("call that tool directly".into()));
        }
        for outer in ["name", "arguments", "task"] {
            call.params.remove(outer);
        }
        call.params.set(target, named.clone());
        inner
            .present("arguments")
            .inspect(|arguments| call.params.set("arguments", (*arguments).clone()));
        call.mirrored = None;
        if stand_in == StandIn::ForResource {
            call.method = Method::ReadResource;
        }
        Ok(Some(stand_in))
    }

    /// Makes the outcome of the request into the result of the tool that stood for it.
    pub(in crate::gateway) async fn wrap_stand_in(
        &self,
        stand_in: StandIn,
        Call { caller, params, .. }: &Call,
        outcome: Result<Object, Failure>,
    ) -> Result<Object, Failure> {
        match outcome {
            // The tool that was called exists, so what is wrong is for the model to read.
            Err(Failure::Request(error) | Failure::Server(error)) if !error.asks_of_client() => {
                Ok(content::error_as_result(&error))
            }
            Ok(read)
                if stand_in == StandIn::ForResource
                    && ResultType::of(&read) == ResultType::Complete =>
            {
                let contents =
                    spool::load(read.get("contents").unwrap_or(&Raw::NULL), MAX_LOADED).await;
                let Some(contents) = contents.ok().and_then(|contents| contents.items()) else {
                    return Ok(content::tool_error(
                        "Not read: the resource's contents are malformed or too large.",
                    ));
                };
                let is_one = contents.len() == 1;
                let result = Object::new().with(
                    "content",
                    Raw::array(
                        contents
                            .into_iter()
                            .flat_map(|part| as_blocks(part, is_one)),
                    ),
                );
                // All else has been capped as a resource.
                match params
                    .string("uri")
                    .is_some_and(|uri| uri.starts_with("ui://"))
                {
                    true => Ok(self
                        .cap(
                            caller,
                            result,
                            self.cap_for(caller, None, None),
                            Method::CallTool,
                        )
                        .await),
                    false => Ok(result),
                }
            }
            outcome => outcome,
        }
    }
}

fn own_name(params: &Object) -> Option<String> {
    Some(
        params
            .string("name")?
            .strip_prefix(RESERVED_NAME)?
            .strip_prefix("__")?
            .to_owned(),
    )
}

/// As text or an image where it can be, since clients that know only tools show little else.
fn as_blocks(part: Raw, is_alone: bool) -> impl Iterator<Item = Raw> {
    let mut fields = part.object().unwrap_or_default();
    let heading = fields
        .string("uri")
        .filter(|_| !is_alone)
        .map(|uri| content::text(&format!("{uri}:")));
    let of_type = |kind| Object::new().with("type", Raw::of(kind));
    let image_type = fields
        .remove("mimeType")
        .filter(|kind| kind.string().is_some_and(|kind| kind.starts_with("image/")));
    let block = match (fields.remove("text"), fields.remove("blob").zip(image_type)) {
        (Some(text), _) => of_type("text").with("text", text),
        (_, Some((data, kind))) => of_type("image").with("data", data).with("mimeType", kind),
        _ => of_type("resource").with("resource", part),
    };
    heading.into_iter().chain([block.to_raw()])
}
