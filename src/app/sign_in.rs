//! Signing in to servers from a gateway on stdio, which has no other listener for the OAuth
//! callback.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;

use http::Request;
use hyper::body::Incoming;
use tokio::process::Command;

use super::serve::bind;
use crate::account::{Account, Site};
use crate::gateway::Gateway;
use crate::http_server::{ResponseBody, listen};
use crate::identity::{LOCAL, Principal};
use crate::telemetry::logs;

const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

/// Serves the pages of a sign-in link, and nothing else, on a free loopback port.
pub fn serve(gateway: &Arc<Gateway>) {
    gateway.disable_account_url();
    let (listener, address) = match bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))) {
        Ok(bound) => bound,
        Err(error) => {
            return tracing::warn!(cause = error.to_string(), "nobody can sign in to a server");
        }
    };
    let base = format!("http://{address}");
    *gateway.shared.credentials.base.write() = Some(base.clone());
    let gateways = gateway.watch_latest();
    let serve = move |request: Request<Incoming>| {
        let (latest, site) = (gateways.borrow().upgrade(), Site::new(base.clone()));
        async move {
            let (head, body) = request.into_parts();
            let page = match latest.map(|gateway| Account::for_links_only(gateway, site)) {
                Some(account) => account.serve(&head, body).await,
                None => Default::default(),
            };
            page.map(ResponseBody::from)
        }
    };
    tokio::spawn(listen(listener, None, serve, Default::default()));
}

/// Opens the browser if the bridge's one server wants a sign-in.
pub async fn open_if_needed(gateway: Arc<Gateway>) -> Option<()> {
    let remote = gateway.servers().iter().next()?;
    let user = Principal::of_user(LOCAL.into());
    let wanted = remote.ensure_connected(&user).await.err()?.sign_in?;
    let link = remote.credentials().link(LOCAL, &wanted.scopes).ok()?;
    logs::print(format!("To sign in, open {link}\n").as_bytes());
    let mut browser = Command::new(std::env::var_os("BROWSER").unwrap_or(OPENER.into()));
    // Standard output is the client's. With no browser, the link is also in the one tool's result.
    browser
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    browser.status().await.ok().map(drop)
}
