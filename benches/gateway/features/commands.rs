//! Reloading, and `trunkline doctor`.

use std::fs::{self, File};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::calls::{key, keys, rules};
use super::dashboard::Admin;
use super::scene::{Job, Scene, one_at_a_time};
use crate::check::require;
use crate::era::Era;
use crate::load::Connection;
use crate::process::Process;
use crate::trunkline::{self, CONFIGURATION};
use crate::{Result, work};

/// The configuration of that many legacy servers.
pub fn servers(scene: &Scene, count: usize) -> Value {
    let (mut settings, names) = (json!({}), (0..count).map(work::server_name));
    scene.add_servers(&mut settings, Era::Legacy, &names.collect::<Vec<_>>());
    settings
}

/// Each reload hides another tool. Like a deployment, it is asked for with SIGHUP.
pub async fn reloading(scene: &mut Scene) -> Result<Job> {
    let count = 20 * scene.times;
    let mut settings = servers(scene, count);
    settings["auth"] = keys(500 * scene.times);
    settings["policy"]["rules"] = rules(500 * scene.times).into();
    let address = scene.serve(settings.clone()).await?;
    Admin::open(scene).await?.until_connected().await?;
    let mut connection = Connection::open(address, "/mcp")
        .await?
        .bearing(Some(&key(0)))?;
    let mut reloads = 0;
    one_at_a_time(async move |scene| {
        reloads += 1;
        let [hidden, shown] = [reloads % 2, 1 - reloads % 2].map(|last| format!("__tool_4{last}"));
        settings["policy"]["rules"][0] = json!({ "hide": format!("*{hidden}") });
        trunkline::configure(trunkline::on_any_ports(settings.clone()), scene.folder())?;
        let gateway = scene.gateway()?;
        gateway.signal(Signal::HUP)?;
        let has_reloaded =
            |log: &str| (log.matches(r#""reloaded""#).count() >= reloads).then_some(());
        gateway.wait_until(has_reloaded).await?;
        let list = connection.list_tools().await?;
        let times = |name: &str| memchr::memmem::find_iter(&list, name).count();
        require(
            times(&hidden) == 0 && times(&shown) == count,
            "the list is not the new one",
        )
    })
}

pub async fn doctor(scene: &mut Scene) -> Result<Job> {
    let count = 100 * scene.times;
    trunkline::configure(servers(scene, count), scene.folder())?;
    one_at_a_time(async move |scene| {
        let path = scene.folder().join("report.json");
        let (arguments, report) = (
            ["doctor", "--json", "-c", CONFIGURATION],
            File::create(&path)?,
        );
        let (program, folder) = (&scene.program, scene.folder());
        let mut doctor = Process::start_adapted(
            "doctor",
            scene.cores.proxy,
            program,
            &arguments,
            folder,
            |command| {
                command.stdout(report);
            },
        )?;
        doctor.wait_for_success().await?;
        let report: Value = serde_json::from_slice(&fs::read(path)?)?;
        let servers = report["servers"].as_array().into_iter().flatten();
        let is_healthy = |server: &&Value| server["verdict"] == "healthy" && server["tools"] == 50;
        require(
            servers.filter(is_healthy).count() == count,
            &format!("not all are healthy: {}", report["servers"][0]),
        )
    })
}
