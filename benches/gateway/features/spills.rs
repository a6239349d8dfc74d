//! Spilling a large result, and the three ways of reading it back.

use serde_json::{Value, json};

use super::calls::settings;
use super::scene::{Job, Scene, one_at_a_time};
use crate::Result;
use crate::check::require;
use crate::load::Connection;
use crate::payload::{self, ROWS};
use crate::work::{self, Work};

const USUAL_SIZE: usize = 1 << 20;
const TAG: &str = "1";

struct Spiller {
    connection: Connection,
    server: String,
    size: usize,
}

impl Spiller {
    async fn start(scene: &mut Scene) -> Result<Self> {
        let size = USUAL_SIZE * scene.times;
        let server = work::padded_name(0, size);
        // Many turns would reach the default quota, and measure something else from there on.
        let quota = json!({ "output": { "quotaPerUser": "64GiB" } });
        let address = scene
            .serve(settings(scene, std::slice::from_ref(&server), quota))
            .await?;
        let connection = Connection::open(address, "/mcp").await?;
        Ok(Self {
            connection,
            server,
            size,
        })
    }

    /// The URI of the bulk of the result, which must have been stored whole.
    async fn spill(&mut self, work: Work, stored_size: usize) -> Result<Value> {
        let tool = work.target(&self.server, &format!("{}__", self.server));
        let tool = tool.ok_or("no such tool")?;
        let mut notice = self.connection.call(&tool, json!({ "tag": TAG })).await?;
        let preview = notice["content"][1]["text"].as_str().unwrap_or_default();
        let is_its = preview.starts_with(&format!("{} {TAG} ", self.server));
        let words = notice["content"][0]["text"].as_str().unwrap_or_default();
        let is_whole = words.contains(&format!("({stored_size} bytes): trunkline://"));
        require(is_its && is_whole, "not the notice of this result")?;
        Ok(notice["content"][2]["uri"].take())
    }

    fn text(&self) -> Result<String> {
        let padding: String =
            serde_json::from_str(&format!("\"{}\"", payload::padding(self.size)))?;
        Ok(format!("{} {TAG} {padding}done", self.server))
    }

    fn size_of_rows(&self) -> usize {
        r#"{"rows":}"#.len() + payload::rows(self.size).len()
    }

    async fn read(&mut self, tool: &str, arguments: Value) -> Result<[String; 2]> {
        let result = self
            .connection
            .call(&format!("trunkline__{tool}"), arguments)
            .await?;
        let text = |block: usize| {
            result["content"][block]["text"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        Ok([text(0), text(1)])
    }
}

pub async fn writing(scene: &mut Scene, work: Work) -> Result<Job> {
    let mut spiller = Spiller::start(scene).await?;
    let size = match work {
        Work::RowsResult => spiller.size_of_rows(),
        _ => spiller.text()?.len(),
    };
    one_at_a_time(async move |_| spiller.spill(work, size).await.map(drop))
}

pub async fn paging(scene: &mut Scene) -> Result<Job> {
    let mut spiller = Spiller::start(scene).await?;
    let (text, mut offset) = (spiller.text()?, 0);
    let uri = spiller.spill(Work::SmallCall, text.len()).await?;
    one_at_a_time(async move |_| {
        let [page, _] = spiller
            .read("read_output", json!({ "uri": uri, "offset": offset }))
            .await?;
        require(
            !page.is_empty() && text[offset..].starts_with(&page),
            "a wrong page",
        )?;
        offset = (offset + page.len()) % text.len();
        Ok(())
    })
}

/// Only the last line matches.
pub async fn by_pattern(scene: &mut Scene) -> Result<Job> {
    let mut spiller = Spiller::start(scene).await?;
    let size = spiller.text()?.len();
    let uri = spiller.spill(Work::SmallCall, size).await?;
    let arguments = json!({ "uri": uri, "pattern": "(?i)error|timed out|done$" });
    one_at_a_time(async move |_| {
        let [lines, _] = spiller.read("search_output", arguments.clone()).await?;
        let last = format!("\n{}:done\n", size - "done".len());
        require(
            lines.ends_with(&last) && lines.lines().count() == 2,
            &format!("wrong lines: {lines}"),
        )
    })
}

pub async fn by_pointer(scene: &mut Scene) -> Result<Job> {
    let mut spiller = Spiller::start(scene).await?;
    let uri = spiller
        .spill(Work::RowsResult, spiller.size_of_rows())
        .await?;
    let rows: Vec<Value> = serde_json::from_str(&ROWS)?;
    let count = rows.len() * (spiller.size / ROWS.len());
    let arguments = json!({ "uri": uri, "pointer": format!("/rows/{}", count - 1) });
    one_at_a_time(async move |_| {
        let [value, _] = spiller.read("search_output", arguments.clone()).await?;
        require(
            serde_json::from_str::<Value>(&value).ok().as_ref() == rows.last(),
            &format!("a wrong value: {value}"),
        )
    })
}
