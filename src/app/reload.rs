//! The main loop, which applies each new configuration, whole or not at all. There are two
//! exceptions: a key is revoked even if the reload fails, and a server's new version takes over
//! only once it is healthy.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;

use itertools::Itertools;
use tokio::time::interval;

use super::retention::sweep_removed_servers;
use super::signals::SignalAction;
use super::{App, ConfigFiles, RunMode, SWEEP_INTERVAL, Signals, generation};
use crate::config::Config;
use crate::gateway::Servers;
use crate::inbound::Edge;

/// Gives a new edge to the listeners.
type Install<'a> = dyn FnMut(&Arc<Edge>) + Send + 'a;

impl App {
    /// Runs until a stop signal comes or `ended` completes.
    pub(super) async fn run(
        &mut self,
        mut files: Option<ConfigFiles>,
        signals: &mut Signals,
        ended: impl Future<Output = ()>,
        install: &mut Install<'_>,
    ) {
        if let Some(files) = &files {
            let (paths, latest) = (
                files.sources().files.clone(),
                self.edge.gateway.watch_latest(),
            );
            tokio::spawn(sweep_removed_servers(paths, latest));
        }
        // `ended` is the stdio transport, which must be polled while the files are being read.
        let reloading = async {
            let mut sweeps = interval(SWEEP_INTERVAL);
            sweeps.reset();
            loop {
                let changed = async {
                    match &mut files {
                        Some(files) => files.until_changed().await,
                        None => pending().await,
                    }
                };
                let is_requested = tokio::select! {
                    action = signals.next() => match action {
                        SignalAction::Stop => return,
                        SignalAction::Reload => true,
                    },
                    () = changed => false,
                    () = self.edge.gateway.until_candidate_changes() => {
                        self.promote_candidates(install).await;
                        continue;
                    }
                    _ = sweeps.tick() => {
                        self.edge.sweep();
                        self.promote_candidates(install).await;
                        continue;
                    }
                };
                let Some(files) = &mut files else {
                    tracing::warn!("there is no configuration to reload");
                    continue;
                };
                self.reload(files, is_requested, install).await;
                if is_requested {
                    let candidates = self.edge.gateway.servers().candidates().iter();
                    candidates.for_each(|candidate| candidate.retry_now());
                }
            }
        };
        tokio::select! {
            () = reloading => {}
            () = ended => {}
        }
    }

    async fn reload(
        &mut self,
        files: &mut ConfigFiles,
        is_requested: bool,
        install: &mut Install<'_>,
    ) {
        let Some(loaded) = files.reload(is_requested).await else {
            return;
        };
        let previous = self.edge.gateway.clone();
        let outcome = async {
            let mut config = loaded?;
            self.mode.adapt(&mut config);
            self.check_reloadable(&config, files, is_requested)?;
            // Some clients rewrite their file, which may be included here, many times a minute.
            let is_settled = !is_requested && !previous.was_reload_refused();
            if is_settled
                && files.are_named_files_unchanged()
                && is_equivalent(&previous.config, &config)
            {
                tracing::debug!("the configuration is as it was");
            } else {
                self.switch_to(config, install).await?;
                self.edge.gateway.record_reload(None);
                report(previous.servers(), self.edge.gateway.servers());
            }
            Ok::<_, String>(())
        };
        let Err(cause) = outcome.await else {
            return files.mark_active();
        };
        self.revoke_keys(files, install).await;
        let cause = previous.mask.apply(&cause);
        previous.record_reload(Some(cause.clone()));
        tracing::error!(cause, "reload failed; the old configuration stays in force");
    }

    /// Puts a configuration in force. The error has its secrets masked.
    async fn switch_to(&mut self, config: Config, install: &mut Install<'_>) -> Result<(), String> {
        let previous = self.edge.gateway.clone();
        let gateway = generation::start(config, self.mode, Some(&previous)).await;
        let gateway = gateway.map_err(|error| previous.mask.apply(&error.to_string()))?;
        self.edge = self.edge.with_gateway(gateway.clone());
        install(&self.edge);
        gateway.make_latest();
        Ok(())
    }

    /// Switches to the servers' new versions that have become healthy.
    async fn promote_candidates(&mut self, install: &mut Install<'_>) {
        let previous = self.edge.gateway.clone();
        let candidates = previous.servers().candidates().iter();
        let accepted: Vec<_> = candidates.filter(|one| one.is_accepted()).collect();
        if !accepted.is_empty() {
            let switched = self.switch_to(previous.config.clone(), install).await;
            for candidate in accepted {
                let server = &**candidate.server.name();
                match &switched {
                    Ok(()) => tracing::info!(server, "the new version has taken over"),
                    // The next sweep tries again.
                    Err(cause) => candidate.note_failure(cause.clone()),
                }
            }
        }
        self.edge.gateway.count_reload();
    }

    /// Removes from the active configuration the keys that the files no longer have. A new key is
    /// not added, since the rules that are meant for it are not active.
    async fn revoke_keys(&mut self, files: &ConfigFiles, install: &mut Install<'_>) {
        let mut config = self.edge.gateway.config.clone();
        let (Some(auth), Some(kept)) = (&mut config.auth, files.keys()) else {
            return;
        };
        let kept: HashSet<_> = kept.iter().map(|key| key.sha256).collect();
        let gone = auth.keys.extract_if(.., |key| !kept.contains(&key.sha256));
        let users = gone.map(|key| key.user).join(", ");
        if users.is_empty() {
            return;
        }
        match self.switch_to(config, install).await {
            Ok(()) => tracing::warn!(users, "keys are revoked, although the reload fails"),
            Err(cause) => tracing::error!(users, cause, "keys could not be revoked"),
        }
    }

    /// Refuses a configuration that looks half-written, or that changes a setting which needs a
    /// restart.
    fn check_reloadable(
        &self,
        next: &Config,
        files: &ConfigFiles,
        is_requested: bool,
    ) -> Result<(), String> {
        let now = &self.edge.gateway.config;
        // Both are what a file that is still being written looks like, and both are valid.
        let suspicion = match files.emptied() {
            Some(file) => Some(format!("{} has become empty", file.path.display())),
            None => (now.auth.is_some() && next.auth.is_none()).then(|| "`auth` is gone".into()),
        };
        if let Some(suspicion) = suspicion.filter(|_| !is_requested) {
            return Err(format!("{suspicion}; if that is meant, send SIGHUP"));
        }
        let mut fixed = now.changes_needing_restart(next);
        if self.mode != RunMode::Listener {
            fixed.retain(|setting| ["`dataDir`", "`state`"].contains(setting));
        }
        // Refuse the whole reload: otherwise a file that is safe only on loopback could serve on
        // the old address.
        if !fixed.is_empty() {
            return Err(format!(
                "{} cannot change while the gateway runs; restart it, or undo that change",
                fixed.join(" and ")
            ));
        }
        Ok(())
    }
}

fn report(before: &Servers, now: &Servers) {
    let missing = |of: &Servers, among: &Servers| {
        let names = of.iter().map(|server| server.name());
        names.filter(|name| among.named(name).is_none()).join(", ")
    };
    let (added, removed) = (missing(now, before), missing(before, now));
    let restarted = now.all_versions().filter(|server| {
        before.named(server.name()).is_some() && before.any_version(server.id()).is_none()
    });
    let restarted = restarted.map(|server| server.name()).join(", ");
    tracing::info!(added, restarted, removed, "reloaded");
}

/// Compares two configurations that come from the same `-c` files. Any difference is then either in
/// a server's entry, or is not a secret and so shows in the debug output.
fn is_equivalent(one: &Config, other: &Config) -> bool {
    let mut servers = one.servers.iter().zip(&other.servers);
    servers.all(|(one, other)| one.can_reuse_instances_for(other))
        && format!("{one:?}") == format!("{other:?}")
}
