//! The JSON responses of the registration, token and revocation endpoints.

use http::StatusCode;
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::{Value, json};

use crate::account::page::{self, PageResponse, set_header};
use crate::auth::{GrantError, SignInError};

/// An error response in the form of RFC 6749, section 5.2.
pub struct OauthError {
    pub code: &'static str,
    reason: String,
}

impl OauthError {
    pub fn new(code: &'static str, reason: impl ToString) -> OauthError {
        let reason = reason.to_string();
        OauthError { code, reason }
    }

    pub fn invalid_request(reason: impl ToString) -> OauthError {
        OauthError::new("invalid_request", reason)
    }

    pub fn into_response(self) -> PageResponse {
        let body = json!({"error": self.code, "error_description": self.reason});
        let mut page = json_response(StatusCode::BAD_REQUEST, &body);
        if self.code == "invalid_client" {
            *page.status_mut() = StatusCode::UNAUTHORIZED;
            set_header(&mut page, WWW_AUTHENTICATE, r#"Basic realm="trunkline""#);
        } else if self.code == "temporarily_unavailable" {
            *page.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            set_header(&mut page, RETRY_AFTER, "5");
        }
        page
    }
}

impl From<GrantError> for OauthError {
    fn from(error: GrantError) -> OauthError {
        let code = match error {
            GrantError::Grant(_) | GrantError::SignIn(SignInError::Refused(_)) => "invalid_grant",
            GrantError::Secret => "invalid_client",
            GrantError::Resource => "invalid_target",
            GrantError::SignIn(SignInError::Unavailable(_)) => "temporarily_unavailable",
        };
        OauthError::new(code, error)
    }
}

pub fn json_response(status: StatusCode, body: &Value) -> PageResponse {
    let mut page = page::json(status, body);
    set_header(&mut page, ACCESS_CONTROL_ALLOW_ORIGIN, "*");
    page
}
