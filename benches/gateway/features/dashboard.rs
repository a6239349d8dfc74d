//! The requests that the dashboard's pages make.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::calls::team;
use super::scene::{Job, Scene, job, one_at_a_time};
use crate::backend::varied::{self, TOOLS_PER_SERVER};
use crate::check::require;
use crate::era::Era;
use crate::load::Connection;
use crate::work::Work;

use crate::{Result, trunkline};

/// A client of the admin API of the scene's first gateway.
pub struct Admin(Connection);

impl Admin {
    pub async fn open(scene: &mut Scene) -> Result<Self> {
        let address = trunkline::admin_address(scene.gateway()?).await?;
        let token = std::fs::read_to_string(scene.folder().join("data/admin-token"))?;
        Ok(Self(
            Connection::open(address, "/")
                .await?
                .bearing(Some(token.trim()))?,
        ))
    }

    pub async fn until_connected(&mut self) -> Result<()> {
        loop {
            let status = self.0.get("/api/status").await?;
            let mut servers = status["servers"].as_array().into_iter().flatten();
            match servers.find(|server| server["state"] != "connected") {
                None => return Ok(()),
                Some(server) => require(server["state"] == "pending", &format!("{server}"))?,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// How many the gateway has served.
    pub async fn calls(&mut self) -> Result<u64> {
        Ok(self.0.get("/api/traffic").await?["calls"]
            .as_u64()
            .ok_or("no count")?)
    }
}

/// A gateway with the scene's number of tools, and their servers.
async fn start(scene: &mut Scene) -> Result<(std::net::SocketAddr, Admin, Vec<String>)> {
    let (mut settings, servers) = (json!({}), varied::server_names(20 * scene.times));
    scene.add_servers(&mut settings, Era::Modern, &servers);
    let address = scene.serve(settings).await?;
    let mut admin = Admin::open(scene).await?;
    admin.until_connected().await?;
    Ok((address, admin, servers))
}

/// Each tool that has been called has its own series in the metrics.
pub async fn overview(scene: &mut Scene) -> Result<Job> {
    let (address, mut admin, servers) = start(scene).await?;
    let call_all = async |server: &String| {
        let mut connection = Connection::open(address, "/mcp").await?;
        for tool in varied::tools(server) {
            let name = format!("{server}__{}", tool["name"].as_str().unwrap_or_default());
            connection.call(&name, json!({ "tag": "1" })).await?;
        }
        Result::Ok(())
    };
    try_join_all(servers.iter().map(call_all)).await?;
    let tools = u64::try_from(servers.len() * TOOLS_PER_SERVER)?;
    one_at_a_time(async move |_| {
        let status = admin.0.get("/api/status").await?;
        let has_all = status["servers"].as_array().map(Vec::len) == Some(servers.len());
        require(
            has_all && admin.calls().await? == tools,
            "servers or calls are missing",
        )
    })
}

pub async fn finding(scene: &mut Scene) -> Result<Job> {
    let (_, mut admin, servers) = start(scene).await?;
    let fits = |tool: &Value| {
        let text = format!("{} {}", tool["name"], tool["description"]);
        text.contains("merge") && text.contains("invoice")
    };
    let fitting = servers
        .iter()
        .flat_map(|server| varied::tools(server))
        .filter(fits)
        .count();
    one_at_a_time(async move |_| {
        let page = admin.0.get("/api/tools?q=merge+invoice&limit=50").await?;
        let shown = page["tools"].as_array().map(Vec::len);
        require(
            page["total"] == fitting && shown == Some(fitting.min(50)),
            "not the tools that fit",
        )
    })
}

pub async fn watching(scene: &mut Scene) -> Result<Job> {
    let mut clients = team(scene, json!({}), &[], Work::SmallCall).await?;
    let (mut admin, mut seen) = (Admin::open(scene).await?, 0);
    if scene.is_on {
        admin.0.get("/api/calls").await?;
    }
    job(async move |scene, end| {
        let done = clients.run_until(end).await?;
        if scene.is_on {
            // The page looks every two seconds, so a turn takes the newest call alone.
            seen += done;
            let look = admin
                .0
                .get(&format!("/api/calls?after={}", seen - 1))
                .await?;
            require(
                look["next"] == seen && look["calls"][0]["tool"] == "small",
                "calls are missing",
            )?;
        }
        Ok(done)
    })
}
