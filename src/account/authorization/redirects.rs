//! Redirect URIs: which ones a client may register, and when a request matches one.

use url::Url;

use crate::net::is_loopback;

const MAX_LENGTH: usize = 512;
/// The schemes that a browser handles itself, instead of passing them to an application.
const BROWSER_SCHEMES: [&str; 14] = [
    "about",
    "blob",
    "chrome",
    "data",
    "file",
    "filesystem",
    "ftp",
    "intent",
    "javascript",
    "mailto",
    "vbscript",
    "view-source",
    "ws",
    "wss",
];

/// Parses a redirect URI, if it is one that a client may have.
pub fn parse(uri: &str) -> Result<Url, &'static str> {
    // The parser drops tabs and takes `\` for `/`, so the text would not be what it seems.
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    if uri.len() > MAX_LENGTH || !uri.bytes().all(is_plain) {
        return Err(
            "a redirect URI must be at most 512 characters of ASCII, with no space or backslash",
        );
    }
    let url = Url::parse(uri).map_err(|_| "a redirect URI must be an absolute URI")?;
    if url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
        Err("a redirect URI cannot have a fragment or credentials")
    } else if BROWSER_SCHEMES.contains(&url.scheme()) || url.scheme() == "http" && !is_local(&url) {
        Err("a redirect URI must be `https`, `http` on loopback, or of an application's own scheme")
    } else {
        Ok(url)
    }
}

/// Whether `url` is a loopback redirect (RFC 8252), to a program on the person's own machine.
pub fn is_local(url: &Url) -> bool {
    url.scheme() == "http" && is_loopback(url)
}

pub fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Whether a requested URI is the registered one. On loopback the port may differ, since the
/// program listens on whichever is free.
pub fn matches(registered: &str, requested: &str) -> bool {
    let is_local = |uri| parse(uri).is_ok_and(|url| is_local(&url));
    registered == requested
        || is_local(registered)
            && is_local(requested)
            && without_port(registered) == without_port(requested)
}

/// The host of a URI, and what follows its port.
fn without_port(uri: &str) -> (&str, &str) {
    let rest = uri.split_once("://").map_or(uri, |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let port = authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'));
    (port.map_or(authority, |(host, _)| host), path)
}

/// Describes to a person where a redirect URI leads.
pub fn destination(uri: &str) -> String {
    let Ok(url) = Url::parse(uri) else {
        return uri.to_owned();
    };
    let host = url.host_str().unwrap_or_default();
    match url.scheme() {
        _ if is_local(&url) => format!("a program on this computer ({host})"),
        "https" => host.to_owned(),
        scheme => format!("the application that opens {scheme}://{host}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_uri_is_https_loopback_or_a_private_scheme() {
        for (uri, is_allowed) in [
            ("https://app.example/done?a=b", true),
            ("http://127.0.0.1:33418", true),
            ("http://[::1]/done", true),
            ("cursor://anysphere.cursor-mcp/oauth/callback", true),
            ("com.example.app:/done", true),
            ("http://app.example/done", false),
            ("http://localhost.app.example/done", false),
            ("http://localhost@app.example/done", false),
            ("https://app.example\\@other.example/", false),
            ("https://app.example/done#part", false),
            ("JavaScript:alert(1)", false),
            ("java\tscript:alert(1)", false),
            ("data:text/html,x", false),
            ("/done", false),
        ] {
            assert_eq!(parse(uri).is_ok(), is_allowed, "{uri}");
        }
    }

    #[test]
    fn only_a_port_on_loopback_may_differ() {
        for (registered, requested, is_match) in [
            ("http://127.0.0.1/done", "http://127.0.0.1:5/done", true),
            ("http://localhost:1/done", "http://localhost:2/done", true),
            ("http://[::1]/done", "http://[::1]:2/done", true),
            ("http://127.0.0.1/done", "http://127.0.0.2/done", false),
            ("http://127.0.0.1/done", "http://localhost/done", false),
            ("http://127.0.0.1/done", "http://127.0.0.1:5/done/", false),
            (
                "http://127.0.0.1/done",
                "http://127.0.0.1:5/x/../done",
                false,
            ),
            ("http://127.0.0.1/done", "http://127.0.0.1:5/done?x", false),
            (
                "http://127.0.0.1/done",
                "http://127.0.0.1:5@app.example/done",
                false,
            ),
            (
                "https://app.example/done",
                "https://app.example:8443/done",
                false,
            ),
            (
                "https://app.example/done",
                "https://APP.example/done",
                false,
            ),
        ] {
            assert_eq!(matches(registered, requested), is_match, "{requested}");
        }
    }
}
