//! Runs `doctor` beside a gateway that may be running. The data folder is only read; what the
//! servers and the outbound side write goes to a temporary one.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio::time::timeout;

use super::{CLEANUP_TIMEOUT, Signals, StartError, protect_process, services, start_error};
use crate::approvals::{self, Approval, Approvals};
use crate::catalog::ServerId;
use crate::catalog::{Listing, recorded_tools};
use crate::config::{Config, MissingInputs, ServerConfig, TransportConfig};
use crate::doctor::{ClientPath, Doctor, DoctorTarget, Report, TargetStatus};
use crate::outbound::ServerContext;
use crate::state::{Space, Store, StoreError};

/// The options of one run of `doctor`.
pub struct DoctorRun {
    pub config: Config,
    pub missing_inputs: MissingInputs,
    /// The one server to test, if not all.
    pub only: Option<String>,
    pub reach: ClientPath,
    pub keeps_frames: bool,
}

impl DoctorRun {
    pub fn includes(&self, server: &ServerConfig) -> bool {
        self.only.as_ref().is_none_or(|only| *only == server.name)
    }
}

/// Tests the servers, and calls `on_report` with each one's index and report as it finishes. A
/// signal stops the run. Returns, once every process has ended, the ways in which Redis may lose
/// what is stored.
pub async fn doctor(
    mut run: DoctorRun,
    mut on_report: impl FnMut(usize, Report),
) -> Result<Vec<&'static str>, StartError> {
    protect_process()?;
    let mut signals = Signals::new()?;
    let has_store =
        run.config.state.is_some() || run.config.data_dir.join(services::DATABASE).exists();
    let has_records = run.reach == ClientPath::ThroughGateway && has_store;
    let records = OptionFuture::from(has_records.then(|| services::open_store(&run.config)));
    let records = records.await.transpose()?;
    run.config.state = None;
    // What is sealed in the records opens only with the gateway's own secret.
    if has_records && run.config.secrets.is_empty() {
        let secret = services::existing_secret(&run.config.data_dir);
        let secret = secret.map_err(start_error("cannot read the gateway's secret"))?;
        run.config.secrets.extend(secret);
    }
    let scratch = tempfile::tempdir().map_err(start_error("cannot make a temporary folder"))?;
    run.config.data_dir = scratch.path().join("trunkline");
    let services = services::open(&run.config, false).await?;
    let records = records.as_ref().unwrap_or(&services.shared.store);

    let (mut targets, mut missing) = (Vec::new(), std::mem::take(&mut run.missing_inputs));
    let servers = run.config.servers.iter().enumerate();
    for (id, server) in servers.filter(|(_, server)| run.includes(server)) {
        let entry = ServerContext::new(ServerId(id), server.clone(), services.clone());
        let unreadable = || start_error("cannot read the gateway's records");
        // Without the recorded issuers, a client secret could be sent to an issuer that the gateway
        // would not trust with it.
        let adopted = entry.credentials.adopt_issuers(records).await;
        adopted.map_err(unreadable())?;
        targets.push(DoctorTarget {
            label: match &server.transport {
                TransportConfig::Remote(remote) if run.reach != ClientPath::ThroughGateway => {
                    entry.masked_excerpt(remote.url.as_str())
                }
                _ => server.name.clone(),
            },
            status: match missing.remove(&server.name) {
                Some(missing) => TargetStatus::Incomplete(missing),
                None => target_status(records, server).await.map_err(unreadable())?,
            },
            known_tools: known_tools(records, &entry).await.map_err(unreadable())?,
            reach: run.reach,
            context: entry,
        });
    }

    let doctor = Doctor::new(run.config.max_name_length, run.keeps_frames);
    let testing = async {
        let mut reports = pin!(doctor.test(targets));
        while let Some((index, report)) = reports.next().await {
            on_report(index, report);
        }
    };
    tokio::select! {
        () = testing => {}
        () = signals.until_stop() => {}
    }
    services.shared.stop.cancel();
    services.shared.cleanup.close();
    let _ = timeout(CLEANUP_TIMEOUT, services.shared.cleanup.wait()).await;
    Ok(records.risks())
}

async fn target_status(records: &Store, server: &ServerConfig) -> Result<TargetStatus, StoreError> {
    if server.disabled {
        return Ok(TargetStatus::Disabled);
    } else if let Some(cause) = &server.blocked {
        return Ok(TargetStatus::Blocked(cause.clone()));
    }
    let Some((key, _)) = Approval::of_server(server) else {
        return Ok(TargetStatus::Admitted);
    };
    let approval = Approvals(records.clone()).get(&key).await?;
    Ok(match approval.map(|approval| approval.status) {
        Some(approvals::ApprovalStatus::Approved(_)) => TargetStatus::Admitted,
        _ => TargetStatus::AwaitsApproval,
    })
}

/// The tools that the server is known to have had. A listing is keyed by the server's whole
/// configuration, so after a change of token only the pins have them.
async fn known_tools(records: &Store, entry: &ServerContext) -> Result<Vec<String>, StoreError> {
    let stored = records.get(Space::Listings, entry.listing_key()).await?;
    match stored.and_then(Listing::from_stored) {
        Some(listing) => Ok(listing.tool_names().map(String::from).collect()),
        None => recorded_tools(records, &entry.name).await,
    }
}
