//! A legacy server that gains a tool with each call, and says so on that call's stream.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::work;

pub const SERVER: &str = "growing";

static ADDED: AtomicUsize = AtomicUsize::new(0);

/// They count from 1.
pub fn tool_name(number: usize) -> String {
    format!("added_{number}")
}

/// Returns the notification.
pub(super) fn grow() -> &'static str {
    ADDED.fetch_add(1, Ordering::Relaxed);
    r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#
}

pub(super) fn tools() -> Value {
    let tool = |number| json!({ "name": tool_name(number), "inputSchema": { "type": "object" } });
    let added = (1..=ADDED.load(Ordering::Relaxed)).map(tool);
    work::tools().into_iter().chain(added).collect()
}
