//! The errors of authentication, of sign-ins and of grants.

use crate::oauth::TokenError;
use crate::state::StoreError;

/// Why a bearer credential was not accepted. The text is fixed, so it never quotes a credential and
/// it fits in a header's quoted string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("{0}")]
    Invalid(&'static str),
    /// The token may be valid, so the client should keep it and try again.
    #[error(
        "the token cannot be checked, since its issuer's keys cannot be fetched or the store has failed"
    )]
    Unavailable,
}

/// Why a sign-in at the provider cannot be made or used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SignInError {
    /// The user is not admitted, or the sign-in has ended. They must sign in again.
    #[error("{0}")]
    Refused(String),
    /// The provider or the store has failed. This says nothing about the user, so the sign-in
    /// stays.
    #[error("{0}")]
    Unavailable(String),
}

impl SignInError {
    pub(super) fn refused(cause: impl ToString) -> SignInError {
        SignInError::Refused(cause.to_string())
    }
}

impl From<StoreError> for SignInError {
    fn from(error: StoreError) -> SignInError {
        error.log("sign-ins cannot be read or written");
        SignInError::Unavailable("the gateway's store has failed".into())
    }
}

impl From<TokenError> for SignInError {
    /// An error in the gateway's own client, such as an expired secret, says nothing about any
    /// user, and so signs nobody out.
    fn from(error: TokenError) -> SignInError {
        const CLIENT_ERRORS: [&str; 5] = [
            "invalid_client",
            "invalid_request",
            "invalid_scope",
            "unauthorized_client",
            "unsupported_grant_type",
        ];
        match &error {
            TokenError::Refused { code, .. } if !CLIENT_ERRORS.contains(&&**code) => {
                SignInError::Refused(error.to_string())
            }
            _ => SignInError::Unavailable(error.to_string()),
        }
    }
}

/// Why a code or a refresh token was not exchanged.
#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error("the code or token is refused: {0}")]
    Grant(&'static str),
    #[error("the client's secret is wrong or missing")]
    Secret,
    #[error("the `resource` is not the one that was granted")]
    Resource,
    #[error(transparent)]
    SignIn(#[from] SignInError),
}

impl From<StoreError> for GrantError {
    fn from(error: StoreError) -> GrantError {
        GrantError::SignIn(error.into())
    }
}
