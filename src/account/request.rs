//! A browser's request: its query, its cookies, and its form if that came from our own page.

use std::time::Duration;

use bytes::Bytes;
use cookie::Cookie;
use http::StatusCode;
use http::header::{COOKIE, HOST, ORIGIN};
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::page::{ErrorPage, error_page};
use super::site::is_page_path;
use crate::overload::{self, LARGE};

const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_NEXT_BYTES: usize = 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A request to the account pages, with its body read.
pub struct PageRequest {
    pub head: Parts,
    /// `None` if it was too large or too slow. Our own forms are read through `form`, which checks
    /// where they came from.
    pub body: Option<Bytes>,
    /// The origin that browsers see, where a proxy may have rewritten `Host`.
    public_origin: String,
}

impl PageRequest {
    pub async fn read(head: Parts, body: Incoming, public_origin: String) -> PageRequest {
        let body = tokio::time::timeout(BODY_TIMEOUT, read_body(body)).await;
        PageRequest {
            head,
            body: body.ok().flatten(),
            public_origin,
        }
    }

    pub fn path_and_query(&self) -> &str {
        let target = self.head.uri.path_and_query();
        target.map_or("/", |target| target.as_str())
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ErrorPage> {
        parse_fields(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    /// The page to return to after signing in, from the `next` parameter. It must be one of our
    /// own, or a link could send people anywhere in the gateway's name.
    pub fn return_path(&self) -> Result<String, ErrorPage> {
        #[derive(serde::Deserialize)]
        struct NextQuery {
            next: Option<String>,
        }
        let is_own = |next: &String| {
            let is_plain =
                next.len() <= MAX_NEXT_BYTES && next.bytes().all(|c| c.is_ascii_graphic());
            let path = next.split('?').next().unwrap_or_default();
            is_plain && is_page_path(path) && !path.contains("..")
        };
        let NextQuery { next } = self.query()?;
        Ok(next.filter(is_own).unwrap_or_else(|| "/account".into()))
    }

    /// The fields of a form that was posted from one of our own pages.
    pub fn form<T: DeserializeOwned>(&self) -> Result<T, ErrorPage> {
        if !self.is_from_own_page() {
            let reason = "This form was sent from another site, so nothing was done.";
            return Err(error_page(StatusCode::FORBIDDEN, "Refused", reason));
        }
        let reason = "The form was over 64 KiB, or did not arrive in time.";
        let too_large = || error_page(StatusCode::PAYLOAD_TOO_LARGE, "Refused", reason);
        parse_fields(self.body.as_ref().ok_or_else(too_large)?)
    }

    pub fn cookies(&self) -> impl Iterator<Item = Cookie<'_>> {
        let headers = self.head.headers.get_all(COOKIE).iter();
        // Another application's cookie on this host need not be ASCII.
        let texts = headers.map(|header| String::from_utf8_lossy(header.as_bytes()));
        texts.flat_map(Cookie::split_parse).flatten()
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let cookie = self.cookies().find(|cookie| cookie.name() == name)?;
        Some(cookie.value().to_owned())
    }

    /// The CSRF check, by `Sec-Fetch-Site` or else `Origin`. No page can set either header.
    /// Browsers send the first only over TLS and to loopback.
    fn is_from_own_page(&self) -> bool {
        let header = |name: &str| self.head.headers.get(name)?.to_str().ok();
        if let Some(site) = header("sec-fetch-site") {
            return site == "same-origin";
        }
        let in_target = self.head.uri.authority().map(|host| host.as_str());
        let host = in_target.or(header(HOST.as_str()));
        header(ORIGIN.as_str()).is_some_and(|origin| {
            let authority = origin.split_once("://").map(|(_, authority)| authority);
            origin == self.public_origin || authority.is_some() && authority == host
        })
    }
}

/// Reads a body of up to 64 KiB. Only a large one counts toward anonymous callers' share of memory,
/// so using that up cannot block real forms, which are small.
async fn read_body(mut body: Incoming) -> Option<Bytes> {
    let (mut buffer, mut reservation) = (Vec::new(), None);
    while let Some(frame) = body.frame().await {
        let chunk = frame.ok()?.into_data().unwrap_or_default();
        let size = Some(buffer.len() + chunk.len()).filter(|size| *size <= MAX_BODY_BYTES)?;
        if size as u64 > LARGE && reservation.is_none() {
            reservation =
                Some(overload::reserve(&overload::anonymous_holder(), MAX_BODY_BYTES as u64).ok()?);
        }
        buffer.extend_from_slice(&chunk);
    }
    Some(match reservation {
        Some(reservation) => reservation.attach_to_bytes(buffer.into()),
        None => buffer.into(),
    })
}

fn parse_fields<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, ErrorPage> {
    serde_urlencoded::from_bytes(encoded).map_err(|error| {
        let reason = format!("The request cannot be read: {error}.");
        error_page(StatusCode::BAD_REQUEST, "Bad request", &reason)
    })
}
