//! The `_meta` keys that the gateway reads or writes, and how it names itself there.

use crate::protocol::json::{Object, Raw};

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
pub const PROGRESS_TOKEN: &str = "progressToken";

/// The keys of a request that describe one hop, and so never cross the gateway.
pub const PER_HOP: [&str; 5] = [
    PROTOCOL_VERSION,
    CLIENT_INFO,
    CLIENT_CAPABILITIES,
    LOG_LEVEL,
    PROGRESS_TOKEN,
];

macro_rules! trunkline {
    () => {
        concat!(
            r#"{"name":"trunkline","version":""#,
            env!("CARGO_PKG_VERSION"),
            r#""}"#
        )
    };
}

/// The gateway's own `clientInfo` and `serverInfo`.
pub const TRUNKLINE: Raw = Raw::literal(trunkline!());

/// Takes a key out of a result's `_meta`, and drops a `_meta` that had nothing else.
pub fn remove_from(result: &mut Object, key: &str) {
    if let Some(mut meta) = result.object("_meta")
        && meta.remove(key).is_some()
    {
        if meta.is_empty() {
            result.remove("_meta");
        } else {
            result.set("_meta", meta.to_raw());
        }
    }
}

/// Sets a modern result's `serverInfo` to the gateway's, in place of the server's.
pub fn set_server_info(result: &mut Object) {
    const ONLY_SERVER_INFO: Raw = Raw::literal(concat!(
        r#"{"io.modelcontextprotocol/serverInfo":"#,
        trunkline!(),
        "}"
    ));
    let meta = result.get_non_null("_meta");
    let Some(mut meta) = meta.map_or(Some(Object::new()), Raw::object) else {
        return;
    };
    meta.remove(SERVER_INFO);
    if meta.is_empty() {
        result.set("_meta", ONLY_SERVER_INFO);
    } else {
        result.set("_meta", meta.with(SERVER_INFO, TRUNKLINE).to_raw());
    }
}
