//! The gateway's address for browsers, and the cookies that it sets there.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::HeaderValue;
use http::header::SET_COOKIE;
use url::Url;

use super::page::PageResponse;
use crate::net::is_loopback;
use crate::state::digest;

pub const SESSION_COOKIE: &str = "session";
/// The paths that need the session cookie. The gateway's own redirect URIs are not among them,
/// since clients listen at those paths too: many at `/oauth/callback`, and the bridge under
/// `/oauth/connected`.
const SESSION_PATHS: [&str; 2] = ["/account", "/oauth/authorize"];

/// The base URL at which browsers reach the gateway.
#[derive(Clone)]
pub struct Site {
    /// The URL that comes before `/mcp`.
    base: String,
    /// The length of the origin in `base`. The rest is the path under which a proxy serves the
    /// gateway.
    origin_length: usize,
    /// Whether the host is loopback. Clients then listen on its other ports, and browsers send our
    /// cookies to them too.
    is_on_loopback: bool,
    is_secure: bool,
}

impl Site {
    pub fn new(base: String) -> Site {
        let path = base.match_indices('/').nth(2);
        Site {
            origin_length: path.map_or(base.len(), |(at, _)| at),
            is_on_loopback: Url::parse(&base).is_ok_and(|url| is_loopback(&url)),
            is_secure: base.starts_with("https:"),
            base,
        }
    }

    pub fn origin(&self) -> &str {
        &self.base[..self.origin_length]
    }

    /// The absolute URL of one of the gateway's paths.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// The same without the origin, so that a link or a form stays on the host that the browser
    /// used.
    pub fn path(&self, path: &str) -> String {
        format!("{}{path}", &self.base[self.origin_length..])
    }

    /// The full name of a cookie. Cookies ignore ports, so the name tells apart the gateways on one
    /// host. `__Host-` stops a sibling domain from planting one, but forbids `Path`, which loopback
    /// needs.
    pub fn cookie_name(&self, kind: &str) -> String {
        let is_host_only = self.is_secure && !self.is_on_loopback;
        let guard = if is_host_only { "__Host-" } else { "" };
        let gateway = hex::encode(&digest([&self.base])[..4]);
        format!("{guard}trunkline-{gateway}-{kind}")
    }

    /// Sets a cookie, for the whole host unless it is the session's on loopback. A lifetime of zero
    /// removes it. It is `SameSite=Lax`, since people come back through other sites' redirects.
    pub fn set_cookie(&self, page: &mut PageResponse, kind: &str, value: &str, lifetime: Duration) {
        let paths = if kind == SESSION_COOKIE && self.is_on_loopback {
            SESSION_PATHS.map(|path| self.path(path)).to_vec()
        } else {
            vec!["/".to_owned()]
        };
        for path in paths {
            let cookie = Cookie::build((self.cookie_name(kind), value))
                .path(path)
                .http_only(true)
                .secure(self.is_secure)
                .same_site(SameSite::Lax)
                .max_age(lifetime.try_into().unwrap_or_default());
            if let Ok(cookie) = HeaderValue::try_from(cookie.to_string()) {
                page.headers_mut().append(SET_COOKIE, cookie);
            }
        }
    }

    /// Whether a browser could send the session's cookie to a client that listens at `url`.
    pub fn shares_session_with(&self, url: &Url) -> bool {
        let is_under = |path: &&str| {
            let rest = url.path().strip_prefix(&self.path(path));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.is_on_loopback && is_loopback(url) && SESSION_PATHS.iter().any(is_under)
    }
}

/// Whether `path` belongs to the account pages or to the OAuth endpoints.
pub fn is_page_path(path: &str) -> bool {
    path == "/account" || path.starts_with("/account/") || path.starts_with("/oauth/")
}
