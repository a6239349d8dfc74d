//! Keeps other sites' pages from reaching the admin listener. Browsers send none of its credentials
//! automatically, so these checks are a second defence for the API, and the only one for the open
//! endpoints.

use http::header::ORIGIN;
use http::request::Parts;

use super::AdminSettings;
use crate::auth::bearer;
use crate::config::Config;
use crate::http_server::guard::{HostGuard, hosts};

/// The paths that accept any Host. They reveal no names, and a refused probe gets the gateway
/// restarted.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Checks a request's Host and Origin. The error says why it is forbidden.
pub fn admit(head: &Parts, config: &Config, settings: &AdminSettings) -> Result<(), &'static str> {
    let path = head.uri.path();
    let public_url = settings.public_url(config);
    let public = public_url.split('/').nth(2).unwrap_or_default();
    let is_public = |authority: &str| authority.eq_ignore_ascii_case(public);
    // Beyond loopback, scrapers and commands come by names that only their network knows.
    let is_non_browser =
        path == "/metrics" || path.starts_with("/api/") && bearer(&head.headers).is_some();
    let allows_any_host = PROBES.contains(&path)
        || is_non_browser && !settings.address.ip().to_canonical().is_loopback();
    let guard = HostGuard::new(config, settings.address);
    let is_own = guard.check_host(head).is_ok() || hosts(head).all(is_public);
    if !allows_any_host && !is_own {
        return Err("this Host is not the gateway's; see `admin.publicUrl` and `allowedHosts`");
    }

    // Another port of this host is another origin, though browsers call it the same site.
    let is_other_origin = head.headers.get(ORIGIN).is_some_and(|origin| {
        let authority = origin.to_str().ok().and_then(|text| text.split_once("://"));
        authority.is_none_or(|(_, from)| {
            !is_public(from) && !hosts(head).any(|host| host.eq_ignore_ascii_case(from))
        })
    });
    let site = head.headers.get("sec-fetch-site");
    let is_cross_site = site.is_some_and(|site| site != "same-origin" && site != "none");
    if is_other_origin || is_cross_site && path.starts_with("/api/") {
        return Err("no other site may use the admin listener");
    }
    Ok(())
}
