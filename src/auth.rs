//! Authentication of clients: API keys, JWTs, signing in at an OpenID provider, and the tokens that
//! the gateway issues.

mod api_keys;
mod audience;
mod authenticator;
mod claims;
mod error;
mod grants;
mod groups_claims;
mod issuer;
mod jwt;
mod key_set;
mod provider;
mod revocations;

pub use api_keys::{generate_key, hash};
pub use authenticator::{Authenticator, bearer};
pub use error::{AuthError, GrantError, SignInError};
pub use grants::{ClientFingerprint, Consent, Grants};
pub use groups_claims::GroupsClaims;
pub use issuer::MIN_REFETCH_INTERVAL;
pub use provider::{Provider, SignInId};
