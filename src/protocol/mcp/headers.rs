//! The HTTP headers of MCP, and the encoding that lets any text travel in one.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub const PARAM_PREFIX: &str = "mcp-param-";

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// Whether the media type is `wanted`, whatever its parameters.
pub fn has_content_type(headers: &HeaderMap, wanted: &str) -> bool {
    let value: &[u8] = headers.get(CONTENT_TYPE).map_or(&[], HeaderValue::as_bytes);
    let essence = value.split(|byte| *byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes())
}

fn encoded_part(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Makes a header value of any text, in MCP's Base64 form if it cannot travel as it is.
pub fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim_ascii() == text
        && encoded_part(text).is_none();
    let value = if is_plain {
        HeaderValue::from_str(text)
    } else {
        HeaderValue::try_from(format!("=?base64?{}?=", BASE64_STANDARD.encode(text)))
    };
    // Both forms are visible ASCII.
    value.unwrap_or(HeaderValue::from_static(""))
}

/// Reverses [`encode`]. Gives `None` if the value is not visible ASCII, or its Base64 is malformed.
pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?.trim_ascii();
    let Some(encoded) = encoded_part(text) else {
        return Some(Cow::Borrowed(text));
    };
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    String::from_utf8(bytes).ok().map(Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_text_survives_a_header(text in "(?s)(=\\?base64\\?)?.*(\\?=)?") {
            let value = encode(&text);
            assert_eq!(decode(&value).unwrap(), text);
        }
    }

    #[test]
    fn only_text_that_needs_it_is_encoded() {
        assert_eq!(encode("file:///a b"), "file:///a b");
        assert_eq!(encode(" a"), "=?base64?IGE=?=");
        assert_eq!(encode("a\r\nb"), "=?base64?YQ0KYg==?=");
    }
}
