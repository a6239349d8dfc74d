//! `why` without a running gateway: over the configuration and the stored listings.

use super::{StartError, services, start_error};
use crate::admin::{self, Explanation, WhyContext, WhyRequest};
use crate::auth::GroupsClaims;
use crate::config::Config;
use crate::outbound::{self, ServerContext};

/// Explains a tool's status. The inner error says what is wrong with the request.
pub async fn why(
    config: &Config,
    request: &WhyRequest,
) -> Result<Result<Explanation, String>, StartError> {
    let services = services::open(config, true).await?;
    services::check_available(config, &services.shared.store)?;
    let ids = services.catalog.layout().server_ids();
    for (id, server) in ids.iter().zip(&config.servers) {
        let context = ServerContext::new(*id, server.clone(), services.clone());
        outbound::restore_baseline(&context).await;
    }
    let requester = admin::operator(config);
    let claims = GroupsClaims::start(config.auth.as_ref(), &services.shared.vault, None).await;
    let (viewer, catalog) = (&request.viewer, &services.catalog);
    let view = match viewer.resolve(config, catalog, requester, Vec::new(), Some(&claims)) {
        Ok(view) => view,
        Err(error) => return Ok(Err(error)),
    };
    let context = WhyContext {
        config,
        catalog,
        mask: &services.mask,
        store: &services.shared.store,
        gateway: None,
        user_view: view,
    };
    let explained = context.explain(&request.name, request.arguments.as_ref());
    let explained = explained.await.map(Ok);
    explained.map_err(start_error("cannot read the approvals"))
}
