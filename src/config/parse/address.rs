//! Parses addresses, hosts, origins and URLs. No error repeats the text, since a URL may hold
//! credentials.

use std::net::{Ipv4Addr, SocketAddr};

use url::{Host, Position, Url};

pub fn socket(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix("localhost:") {
        Some(port) => format!("{}:{port}", Ipv4Addr::LOCALHOST).parse(),
        None => text.parse(),
    };
    address.map_err(|_| "must be an IP address and a port, such as `127.0.0.1:8787` or `[::]:8787`")
}

/// A URL with one of `schemes`.
pub fn url(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let starts: Vec<_> = schemes.iter().map(|name| format!("`{name}://`")).collect();
    let bad_start = || format!("must start with one of {}", starts.join(", "));
    match Url::parse(text) {
        Ok(url) if !schemes.contains(&url.scheme()) => Err(bad_start()),
        // The URL standard allows host names that HTTP does not.
        Ok(url) if url[..Position::AfterQuery].parse::<http::Uri>().is_err() => {
            Err("is not a valid URL: it has a character that HTTP does not allow".into())
        }
        Ok(url) => Ok(url),
        Err(url::ParseError::RelativeUrlWithoutBase) => Err(bad_start()),
        Err(error) => Err(format!("is not a valid URL: {error}")),
    }
}

pub fn public_url(text: &str) -> Result<Url, String> {
    let url = url(text, &["http", "https"])?;
    if has_extras(&url) {
        return Err("cannot have credentials, a query or a fragment".into());
    }
    Ok(url)
}

/// The path under which a proxy serves the gateway. `publicUrl` may or may not end in `/mcp`.
pub fn path_prefix(public_url: &Url) -> &str {
    let path = public_url.path().trim_end_matches('/');
    path.strip_suffix("/mcp").unwrap_or(path)
}

/// Parses a URL that must be HTTPS or loopback, because signing keys or tokens travel over it.
pub fn protected_url(text: &str) -> Result<Url, String> {
    let url = url(text, &["https", "http"])?;
    if url.scheme() == "http" && !crate::net::is_loopback(&url) {
        return Err("must start with `https://`, unless its host is loopback".into());
    }
    if has_credentials(&url) {
        return Err("cannot have credentials".into());
    }
    Ok(url)
}

/// A host name, with or without a port, as a `Host` header has it.
pub fn host(text: &str) -> Result<String, &'static str> {
    let message = "must hold names such as `mcp.example.com` or `mcp.example.com:8443`, \
                     with no scheme, path or wildcard";
    // This scheme has no default port, so a port of 80 or 443 is kept.
    let url = bare_origin(&format!("host://{text}")).ok_or(message)?;
    let name = Host::parse(url.host_str().unwrap_or_default()).map_err(|_| message)?;
    let port = &url[Position::AfterHost..Position::AfterPort];
    Ok(format!("{name}{port}"))
}

/// An origin, as an `Origin` header has it. Editors and extensions have schemes of their own.
pub fn origin(text: &str) -> Result<String, &'static str> {
    let url = bare_origin(text)
        .ok_or("must hold origins such as `https://app.example.com`, with no path or wildcard")?;
    Ok(url[..Position::AfterPort].to_owned())
}

pub fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn has_extras(url: &Url) -> bool {
    has_credentials(url) || url.query().is_some() || url.fragment().is_some()
}

fn bare_origin(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let bare = matches!(url.path(), "" | "/") && !has_extras(&url);
    (bare && url.has_host() && !text.contains('*')).then_some(url)
}
