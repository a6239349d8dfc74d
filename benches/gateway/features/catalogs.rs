//! Searching a large catalog for tools.

use serde_json::{Value, json};

use super::calls::key;
use super::scene::{Job, Scene, job, one_at_a_time};
use super::users::add_users;
use crate::Result;
use crate::backend::varied::{self, TOOLS_PER_SERVER};
use crate::check::require;
use crate::era::Era;
use crate::load::Connection;

const QUERIES: usize = 50;
/// The servers from which rules hide tools. No query is about them.
const RULED: usize = 4;

/// Queries, each with the tool that it must find.
struct Searcher {
    connection: Connection,
    queries: std::iter::Cycle<std::vec::IntoIter<(String, String)>>,
}

impl Searcher {
    async fn start(scene: &mut Scene, tools: usize, mut settings: Value) -> Result<Self> {
        let servers = varied::server_names(tools / TOOLS_PER_SERVER);
        scene.add_servers(&mut settings, Era::Modern, &servers);
        settings["profiles"]["big"] = json!({ "tools": "search" });
        let address = scene.serve(settings).await?;
        super::dashboard::Admin::open(scene)
            .await?
            .until_connected()
            .await?;
        let mut random = fastrand::Rng::with_seed(1);
        let query = |_| {
            let server = &servers[random.usize(RULED..servers.len())];
            let tool = varied::tools(server).swap_remove(random.usize(..TOOLS_PER_SERVER));
            let text = |member: &str| tool[member].as_str().unwrap_or_default();
            let words: Vec<_> = text("description").split(' ').take(7).collect();
            (
                format!("{} in {server}", words.join(" ")),
                format!("{server}__{}", text("name")),
            )
        };
        let queries: Vec<_> = (0..QUERIES).map(query).collect();
        Ok(Self {
            connection: Connection::open(address, "/mcp/big").await?,
            queries: queries.into_iter().cycle(),
        })
    }

    async fn search(&mut self) -> Result<()> {
        let (query, wanted) = self.queries.next().ok_or("no query")?;
        let arguments = json!({ "query": query });
        let result = self
            .connection
            .call("trunkline__search_tools", arguments)
            .await?;
        let mut found = result["structuredContent"]["tools"]
            .as_array()
            .into_iter()
            .flatten();
        require(
            found.any(|tool| tool["name"] == wanted),
            &format!("{query:?} did not find {wanted}"),
        )
    }
}

pub async fn searching(scene: &mut Scene) -> Result<Job> {
    let mut searcher = Searcher::start(scene, 1000 * scene.times, json!({})).await?;
    one_at_a_time(async move |_| searcher.search().await)
}

/// Each search is by another user, from whom the rules hide other tools.
pub async fn first_searches(scene: &mut Scene) -> Result<Job> {
    const USERS_PER_TURN: u64 = 10;
    let (mut settings, users) = (json!({}), scene.turns * usize::try_from(USERS_PER_TURN)?);
    add_users(&mut settings, users, |(place, digit)| {
        format!("varied{place}__*_{digit}")
    });
    let mut searcher = Searcher::start(scene, 1000 * scene.times, settings).await?;
    let mut newcomers = 0..users;
    job(async move |_, _| {
        for (_, user) in (0..USERS_PER_TURN).zip(&mut newcomers) {
            searcher.connection.bear(&key(user))?;
            searcher.search().await?;
        }
        Ok(USERS_PER_TURN)
    })
}
