//! What goes through Redis or another replica. The time of Redis itself is not counted.

use std::path::Path;

use serde_json::{Value, json};

use super::calls::{CLIENTS, asking, clients_at, settings, small_servers, wordy_servers};
use super::dashboard::Admin;
use super::scene::{Job, Scene};
use crate::Result;
use crate::check::require;
use crate::process::{Process, free_address};
use crate::work::Work;

async fn share_state(scene: &mut Scene, settings: &mut Value) -> Result<()> {
    let address = free_address()?;
    let arguments = [
        "--bind",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
        "--save",
        "",
    ];
    let program = Path::new("redis-server");
    let mut redis = Process::start(
        "redis",
        scene.cores.load,
        program,
        &arguments,
        scene.folder(),
    )?;
    redis.wait_until_listening(address).await?;
    scene.others.push(redis);
    settings["state"] = format!("redis://{address}").into();
    settings["secret"] = std::iter::repeat_with(fastrand::alphanumeric)
        .take(43)
        .collect::<String>()
        .into();
    Ok(())
}

/// Without the feature, the calls arrive at their user's home.
pub async fn crossing(scene: &mut Scene) -> Result<Job> {
    let servers = wordy_servers(scene);
    let mut settings = settings(scene, &servers, json!({}));
    share_state(scene, &mut settings).await?;
    let mut address = scene.serve(settings.clone()).await?;
    clients_at(address, servers.len(), &servers, Work::SmallCall).await?;
    let mut home = Admin::open(scene).await?;
    if scene.is_on {
        let folder = scene.folder().join("second");
        std::fs::create_dir(&folder)?;
        address = scene.serve_in(&folder, settings, |_| {}).await?;
    }
    let mut clients = clients_at(address, CLIENTS, &servers, Work::SmallCall).await?;
    let before = home.calls().await?;
    let done = clients.run_until(std::time::Instant::now()).await?;
    require(
        home.calls().await? == before + done,
        "the calls were not served at home",
    )?;
    asking(clients)
}

pub async fn limited(scene: &mut Scene) -> Result<Job> {
    let (servers, count) = (small_servers(), CLIENTS * scene.times);
    let limit = json!({ "calls": 100_000_000, "every": "1m" });
    let mut settings = settings(scene, &servers, json!({ "policy": { "limits": [limit] } }));
    share_state(scene, &mut settings).await?;
    let address = scene.serve(settings).await?;
    asking(clients_at(address, count, &servers, Work::SmallCall).await?)
}
