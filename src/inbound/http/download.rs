//! `/output/<id>`: serves spilled output to its owner, as an attachment that no browser will run.

use std::ops::RangeInclusive;

use http::header::{self, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderName};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};

use super::HttpService;
use crate::http_server::ResponseBody;
use crate::http_server::response::{
    empty, error_response, method_not_allowed, overloaded, with_header,
};
use crate::identity::User;
use crate::output::{Download, DownloadError};
use crate::overload::{self, Reservation};

pub const PATH: &str = "/output/";
/// The memory reserved for a download: one chunk that is being read, and one that is being sent.
const PER_DOWNLOAD: u64 = 2 << 20;

const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_DISPOSITION, "attachment"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (
        header::CONTENT_SECURITY_POLICY,
        "sandbox; default-src 'none'",
    ),
    (header::CACHE_CONTROL, "private, no-store"),
];

impl HttpService {
    pub(super) async fn download(&self, head: &Parts, id: &str) -> Response<ResponseBody> {
        let mut response = match self.identify(head, None).await {
            Ok(identity) => self.output_of(&identity.user, head, id).await,
            Err(challenge) => *challenge,
        };
        for (name, value) in SAFETY_HEADERS {
            response = with_header(response, name, value);
        }
        response
    }

    async fn output_of(&self, user: &User, head: &Parts, id: &str) -> Response<ResponseBody> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return method_not_allowed("GET, HEAD", "Method not allowed: output can only be read");
        }
        let reservation = match overload::reserve(user, PER_DOWNLOAD) {
            Ok(reservation) => reservation,
            Err(why) => return overloaded(why),
        };
        let found = match self.edge.gateway.output() {
            Some(output) => output.download(user, id).await,
            None => Err(DownloadError::Unknown),
        };
        found.map_or_else(download_failed, |found| send(head, found, reservation))
    }
}

fn download_failed(why: DownloadError) -> Response<ResponseBody> {
    let status = match &why {
        DownloadError::Unknown => StatusCode::NOT_FOUND,
        DownloadError::Expired => StatusCode::GONE,
        DownloadError::NotBase64 => StatusCode::UNPROCESSABLE_ENTITY,
        DownloadError::Store(error) => {
            tracing::warn!(%error, "spilled output could not be read");
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    error_response(status, &format!("Not downloaded: {why}"))
}

fn send(head: &Parts, download: Download, reservation: Reservation) -> Response<ResponseBody> {
    let size = download.size;
    let mut response = empty(StatusCode::OK);
    let range = match requested_ranges(head, size).as_deref() {
        Ok([range]) => {
            let (first, last) = (*range.start(), *range.end());
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            let content_range = format!("bytes {first}-{last}/{size}");
            response = with_header(response, CONTENT_RANGE, &content_range);
            first..last + 1
        }
        Ok(_) => 0..size,
        Err(_) => {
            let why = format!("Range not satisfiable: this output has {size} bytes");
            let response = error_response(StatusCode::RANGE_NOT_SATISFIABLE, &why);
            return with_header(response, CONTENT_RANGE, &format!("bytes */{size}"));
        }
    };
    let length = range.end - range.start;
    response = with_header(response, CONTENT_LENGTH, &length.to_string());
    response = with_header(response, CONTENT_TYPE, &content_type(&download));
    response = with_header(response, header::ACCEPT_RANGES, "bytes");
    if head.method == Method::GET {
        *response.body_mut() =
            ResponseBody::stream(reservation.attach_to_stream(download.chunks(range)));
    }
    response
}

/// Reads the `Range` header. HTTP lets a server ignore malformed or multiple ranges. It must ignore
/// a range whose `If-Range` does not match, and none can, since the gateway sends no validators.
fn requested_ranges(
    head: &Parts,
    size: u64,
) -> Result<Vec<RangeInclusive<u64>>, RangeUnsatisfiableError> {
    let applies = head.method == Method::GET && !head.headers.contains_key(header::IF_RANGE);
    let header = head.headers.get(header::RANGE).filter(|_| applies);
    let ranges = header.and_then(|value| parse_range_header(value.to_str().ok()?).ok());
    ranges.map_or(Ok(Vec::new()), |ranges| ranges.validate(size))
}

/// The download's `Content-Type`. A server's MIME type is used only if it is a plain
/// `type/subtype`.
fn content_type(download: &Download) -> String {
    let is_token = |word: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte);
        !word.is_empty() && word.bytes().all(is_allowed)
    };
    let essence = download.mime_type().split(';').next().unwrap_or_default();
    match essence.split_once('/') {
        _ if download.is_text() => format!("{essence}; charset=utf-8"),
        Some((kind, subtype)) if is_token(kind) && is_token(subtype) => essence.to_owned(),
        _ => "application/octet-stream".to_owned(),
    }
}
