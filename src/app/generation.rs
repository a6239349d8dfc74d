//! Builds the `Gateway` for a configuration, reusing what it can from the previous one.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::{RunMode, StartError, services, start_error};
use crate::auth::{Authenticator, GroupsClaims, Provider};
use crate::config::{AuditConfig, AuditSink, Config, path_prefix};
use crate::gateway::{Gateway, GatewayParts, Hooks};
use crate::outbound::ConfigServices;
use crate::output::Output;
use crate::telemetry::{Audit, AuditOutput, Mask};

/// Builds and starts a gateway. Everything that can fail happens before any server is started or
/// stopped.
pub async fn start(
    config: Config,
    mode: RunMode,
    previous: Option<&Gateway>,
) -> Result<Arc<Gateway>, StartError> {
    for warning in config.warnings() {
        tracing::warn!(warning, "the configuration is likely not what was meant");
    }
    let (data_dir, spills) = (&config.data_dir, mode != RunMode::Bridge);
    let services = match previous {
        Some(previous) => services::renew(&config, previous).await?,
        None => services::open(&config, spills).await?,
    };
    let (sealer, vault) = (services::sealer(&config)?, &services.shared.vault);
    let known = previous.and_then(|previous| previous.authenticator.as_deref());
    let auth = config.auth.as_ref();
    let last_provider = services.shared.provider.load_full();
    let known_claims = known.map(|known| &*known.groups_claims);
    let claims = GroupsClaims::start(auth, vault, known_claims).await;
    let provider = Provider::start(auth, vault, claims.clone(), last_provider.as_deref()).await;
    let provider = provider.map_err(start_error("cannot set up `auth.login`"))?;
    let prefix = config.public_url.as_ref().map_or("", path_prefix);
    let start = |auth| Authenticator::start(auth, prefix, claims, provider.clone(), known);
    let authenticator = OptionFuture::from(auth.map(start)).await.transpose();
    let authenticator = authenticator.map_err(start_error("cannot verify tokens"))?;
    let same_store =
        previous.filter(|previous| previous.config.output.has_same_store_as(&config.output));
    let output = match same_store {
        Some(previous) => previous.output().cloned().map(Ok),
        None => spills.then(|| Output::open(&config.output, data_dir)),
    };
    let output = (output.transpose()).map_err(start_error("cannot open the store for output"))?;
    // Quotas are shared only with `output.store`. Otherwise each replica has its own spills.
    if services.shared.store.is_shared()
        && config.output.store.is_some()
        && let Some(output) = &output
    {
        output.share_quotas(&services.shared.store);
    }
    let hooks = Hooks::new(&config.hooks, Mask::new(&config.sensitive));
    let open_audit = |audit| open_audit(audit, mode, &services, previous);
    let parts = GatewayParts {
        sealer: sealer.clone(),
        authenticator,
        output,
        hooks: hooks.map_err(start_error("cannot set up a hook"))?,
        audit: config.audit.as_ref().map(open_audit).transpose()?,
    };
    services.shared.provider.store(provider);
    services.shared.sandboxes.protect(&config);
    if mode == RunMode::Listener {
        services.shared.sandboxes.remove_unused(&config);
    }
    services::rotate_secret(&config, vault, sealer).await;
    let gateway = Gateway::start(config, services, parts, previous).await;
    if let Some(previous) = previous {
        (gateway.servers()).abandon_revoked_tasks(&previous.config, &gateway.config);
    }
    Ok(gateway)
}

fn open_audit(
    config: &AuditConfig,
    mode: RunMode,
    services: &ConfigServices,
    previous: Option<&Gateway>,
) -> Result<Audit, StartError> {
    let same_sink = previous.and_then(|previous| {
        let is_same = previous.config.audit.as_ref()?.to == config.to;
        previous.audit.as_ref().filter(|_| is_same)
    });
    if let Some(audit) = same_sink {
        return Ok(audit.with_arguments(config.arguments));
    }
    let (sink, name) = match &config.to {
        AuditSink::File(path) => (AuditOutput::File(path.clone()), path.display().to_string()),
        AuditSink::Stdout if mode == RunMode::Listener => (AuditOutput::Stdout, "stdout".into()),
        AuditSink::Stdout => (AuditOutput::Stderr, "stderr".into()),
    };
    Audit::open(
        sink,
        config.arguments,
        services.shared.metrics.audit_lost.clone(),
    )
    .map_err(start_error(format!("cannot write the audit to {name}")))
}
