//! A harness that uses the output module as a client would, and the tests built on it.

mod capping;
mod paging;
mod resources;
mod schemas;
mod searching;
mod storage;

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::protocol::Rope;
use crate::spool::{self, tests::spooled};

const OWNER: &str = "owner";

struct Harness {
    output: Output,
    config: OutputConfig,
    folder: TempDir,
    cap: Cap,
    /// Whether results come with their large members in a file.
    spools: bool,
}

fn harness() -> Harness {
    harness_with(|_| {})
}

fn harness_with(change: impl FnOnce(&mut OutputConfig)) -> Harness {
    let mut config = OutputConfig {
        max_bytes: 32768,
        max_binary_bytes: 300_000,
        keep_for: Duration::from_secs(3600),
        quota_per_user: 1 << 30,
        quota_total: 20 << 30,
        is_max_bytes_set: false,
        store: None,
    };
    change(&mut config);
    let folder = tempfile::tempdir().unwrap();
    Harness {
        output: Output::open(&config, folder.path()).unwrap(),
        folder,
        cap: Cap {
            max_bytes: config.max_bytes,
            max_binary_bytes: config.max_binary_bytes,
            has_output_schema: false,
        },
        spools: false,
        config,
    }
}

impl Harness {
    async fn cap(&self, json: impl ToString) -> Value {
        value_of(
            &self
                .output
                .cap(OWNER, self.sent(json), self.cap)
                .await
                .result,
        )
    }

    fn sent(&self, json: impl ToString) -> Object {
        let mut result = Object::parse(&json.to_string().into()).unwrap();
        for (key, value) in result.clone().iter() {
            if self.spools && value.size() > 1000 {
                result.set(key.clone(), spooled(value.json().unwrap()));
            }
        }
        result
    }

    /// Spills one text, and gives its URI.
    async fn spill(&self, text: &str) -> String {
        links(&self.cap(text_result(text)).await).remove(0)
    }

    async fn read_as(&self, user: &str, arguments: Value) -> Value {
        self.call(user, "read_output", arguments).await
    }

    async fn call(&self, user: &str, tool: &str, arguments: Value) -> Value {
        let arguments = Raw::of(&arguments);
        let result = self
            .output
            .call_tool(user, tool, Some(&arguments), self.cap.max_bytes)
            .await;
        assert!(result.size() <= self.cap.max_bytes - HEADROOM);
        value_of(&result)
    }

    async fn failure(&self, user: &str, arguments: Value) -> String {
        let result = self.read_as(user, arguments).await;
        assert_eq!(result["isError"], true);
        block_text(&result, 0).to_owned()
    }

    async fn pages(&self, uri: &str, length: Option<u64>) -> String {
        let (mut text, mut offset) = (String::new(), 0);
        loop {
            let arguments = json!({ "uri": uri, "offset": offset, "length": length });
            let page = self.read_as(OWNER, arguments).await;
            assert_eq!(page["isError"], Value::Null, "{page}");
            text += block_text(&page, 0);
            let Some(next) = page["_meta"]["trunkline/nextOffset"].as_u64() else {
                assert_eq!(page["content"].as_array().unwrap().len(), 1);
                return text;
            };
            assert!(next > offset && block_text(&page, 1).contains(&format!("offset {next}")));
            offset = next;
        }
    }

    async fn json(&self, uri: &str) -> Value {
        serde_json::from_str(&self.pages(uri, Some(30_000)).await).unwrap()
    }

    async fn resource(&self, uri: &str) -> Value {
        value_of(
            &self
                .output
                .read_resource(OWNER, uri, u64::MAX, u64::MAX)
                .await
                .unwrap(),
        )["contents"][0]
            .take()
    }
}

fn value_of(object: &Object) -> Value {
    let mut loaded = Object::new();
    for (key, value) in object.iter() {
        loaded.push(
            key.clone(),
            Raw::Memory(spool::read(value, 0, u64::MAX).unwrap()),
        );
    }
    let mut json = Rope::default();
    loaded.write(&mut json);
    serde_json::from_slice(&json.into_bytes().unwrap()).unwrap()
}

fn text_result(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

fn block_text(result: &Value, index: usize) -> &str {
    result["content"][index]["text"].as_str().unwrap()
}

fn links(result: &Value) -> Vec<String> {
    let blocks = result["content"].as_array().unwrap().iter();
    let uris = blocks.filter_map(|block| block["uri"].as_str());
    uris.filter(|uri| is_spill_uri(uri))
        .map(String::from)
        .collect()
}

fn lines(count: usize) -> String {
    (0..count)
        .map(|n| format!("line {n}: \"é\" 語 🦀\n"))
        .collect()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(work)
}
