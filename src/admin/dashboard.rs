//! The dashboard's files, which are part of the binary, and their security headers.

use http::{HeaderMap, HeaderValue};

/// The Content Security Policy. It allows no Trusted Types policy, so the browser refuses to turn a
/// string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "charts.js",
    "dom.js",
    "finder.js",
    "form.js",
    "format.js",
    "icon.svg",
    "layout.css",
    "main.js",
    "pages/approvals.js",
    "pages/calls.js",
    "pages/overview.js",
    "pages/server.js",
    "pages/sign-in.js",
    "pages/tool.js",
    "pages/tools.js",
    "pages/users.js",
    "parts.css",
    "parts.js",
];

/// Returns a file's media type and text. The files hold no data, so they need no credential.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    if path == "/" {
        let text = include_str!("dashboard/index.html");
        return Some(("text/html; charset=utf-8", text));
    }
    let wanted = path.strip_prefix("/assets/")?;
    let (name, text) = ASSETS.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((media_type, text))
}

/// Adds the headers that every response of the admin listener has.
pub fn add_security_headers(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}
