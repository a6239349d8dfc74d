//! The servers behind the proxies: nearly free, yet strict about their era, so that a proxy
//! cannot gain by leaving work out.

pub mod growing;
pub mod http;
pub mod stdio;
pub mod varied;

use ::http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Result;
use crate::era::Era;
use crate::payload::TEXT;
use crate::work::{self, Work};

/// The first argument with which the benchmark runs itself as a backend.
pub const ARGUMENT: &str = "--backend";

const SERVER_INFO: &str = r#"{"name":"backend","version":"1"}"#;
const CAPABILITIES: &str = r#""capabilities":{"tools":{},"prompts":{},"resources":{}}"#;

/// With no arguments, serves every server over HTTP, or with one over TLS; with an era and a name,
/// that server on stdio.
pub async fn serve(arguments: &[String]) -> Result<()> {
    match arguments {
        [] => http::serve().await,
        [mode] if mode == http::tls::SECURE => http::tls::serve().await,
        [era, name] => stdio::serve(Server {
            era: Era::named(era).ok_or("unknown era")?,
            name,
        }),
        _ => Err("a backend takes no arguments, `tls`, or an era and a name".into()),
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

impl Message<'_> {
    fn is_giant(&self) -> bool {
        self.params.name == Some(work::GIANT)
    }
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(alias = "uri")]
    name: Option<&'a str>,
    #[serde(borrow, default)]
    arguments: Arguments<'a>,
    #[serde(borrow, default, rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
struct Arguments<'a> {
    tag: &'a str,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<&'a str>,
    #[serde(borrow, rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<&'a RawValue>,
}

/// A JSON-RPC error, and the status it has over HTTP.
struct Refusal {
    status: StatusCode,
    error: Value,
}

impl Refusal {
    fn new(code: i32, message: &str) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            error: json!({ "code": code, "message": message }),
        }
    }

    fn to_json(&self, id: Option<&RawValue>) -> String {
        let id = id.map_or("null", RawValue::get);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, self.error)
    }
}

#[derive(Clone, Copy)]
struct Server<'a> {
    era: Era,
    name: &'a str,
}

impl Server<'_> {
    fn answer(self, id: &RawValue, request: &Message) -> std::result::Result<String, Refusal> {
        self.check_era(request)?;
        let members = self.result(request)?;
        if self.era == Era::Legacy {
            return Ok(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"result":{{{members}}}}}"#
            ));
        }
        let hints = match request.method {
            "tools/call" | "prompts/get" => "",
            _ => r#","ttlMs":0,"cacheScope":"public""#,
        };
        Ok(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{{"resultType":"complete",{members}{hints},"_meta":{{"io.modelcontextprotocol/serverInfo":{SERVER_INFO}}}}}}}"#
        ))
    }

    fn check_era(self, request: &Message) -> std::result::Result<(), Refusal> {
        let meta = &request.params.meta;
        match self.era {
            Era::Legacy if meta.revision.is_some() || meta.capabilities.is_some() => {
                Err(Refusal::new(-32602, "Modern _meta on a legacy connection"))
            }
            Era::Modern if request.method == "initialize" => {
                let mut refusal = Refusal::new(-32022, "Unsupported protocol version");
                refusal.error["data"] = json!({
                    "supported": [Era::Modern.revision()],
                    "requested": Era::Legacy.revision(),
                });
                Err(refusal)
            }
            Era::Modern
                if meta.revision != Some(self.era.revision()) || meta.capabilities.is_none() =>
            {
                Err(Refusal::new(
                    -32602,
                    "_meta lacks the protocol version or the capabilities",
                ))
            }
            _ => Ok(()),
        }
    }

    fn result(self, request: &Message) -> std::result::Result<String, Refusal> {
        if let Some(members) = varied::result(self.name, request) {
            return Ok(members);
        }
        let revision = self.era.revision();
        let Params {
            name, arguments, ..
        } = &request.params;
        let name = name.unwrap_or_default();
        let work = match (request.method, self.era) {
            ("tools/call", _) => Work::of_tool(name),
            ("tools/list", _) if self.name == growing::SERVER => {
                return Ok(format!(r#""tools":{}"#, growing::tools()));
            }
            ("tools/list", _) => Some(Work::ListTools),
            ("prompts/get", _) => (name == work::PROMPT).then_some(Work::GetPrompt),
            ("resources/read", _) => {
                (name == work::resource_uri(self.name)).then_some(Work::ReadResource)
            }
            ("initialize", Era::Legacy) => {
                return Ok(format!(
                    r#""protocolVersion":"{revision}",{CAPABILITIES},"serverInfo":{SERVER_INFO}"#
                ));
            }
            ("server/discover", Era::Modern) => {
                return Ok(format!(
                    r#""supportedVersions":["{revision}"],{CAPABILITIES}"#
                ));
            }
            ("ping", Era::Legacy) => return Ok(String::new()),
            ("prompts/list", _) => {
                let prompt = json!({ "name": work::PROMPT, "arguments": [{ "name": "tag" }] });
                return Ok(format!(r#""prompts":[{prompt}]"#));
            }
            ("resources/list", _) => {
                let resource = json!({ "name": "readme", "uri": work::resource_uri(self.name) });
                return Ok(format!(r#""resources":[{resource}]"#));
            }
            ("resources/templates/list", _) => return Ok(r#""resourceTemplates":[]"#.to_owned()),
            (_, era) => {
                let status = match era {
                    Era::Legacy => StatusCode::OK,
                    Era::Modern => StatusCode::NOT_FOUND,
                };
                return Err(Refusal {
                    status,
                    ..Refusal::new(-32601, "Method not found")
                });
            }
        };
        let work = work.ok_or_else(|| Refusal::new(-32602, "Unknown name"))?;
        let text = arguments.text.map(|text| text.get().trim_matches('"'));
        if work == Work::LargeArguments && text != Some(&TEXT) {
            return Err(Refusal::new(-32602, "The arguments changed on the way"));
        }
        Ok(work.result(self.name, arguments.tag))
    }
}
