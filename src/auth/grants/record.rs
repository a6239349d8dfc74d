//! The stored form of a grant.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::GrantError;
use super::token::{GrantToken, GrantTokenKind};
use crate::auth::SignInId;
use crate::state::{digest, now};

/// How many generations back the grace period can reach.
const MAX_ROTATIONS: usize = 16;

/// What a user agreed to on the consent page.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Consent {
    pub client: ClientFingerprint,
    pub client_name: String,
    pub redirect_uri: String,
    /// The PKCE code challenge.
    pub challenge: String,
    /// The path of the endpoint that the tokens are for. With `None` they are for all endpoints.
    pub resource: Option<String>,
}

/// Digests of a client's id and secret. A grant stores them, and so outlasts the registration.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ClientFingerprint {
    id: String,
    secret: Option<String>,
}

/// One user's authorization of one client.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub consent: Consent,
    pub since: u64,
    pub(super) sign_in: SignInId,
    /// The HMAC key of the grant's code and tokens.
    pub(super) secret: String,
    /// The generation of the newest refresh token. It is zero until the code is redeemed.
    pub(super) generation: u64,
    /// When the latest generations began, newest first.
    pub(super) rotations: Vec<u64>,
}

impl ClientFingerprint {
    pub fn new(id: &str, secret: Option<&str>) -> ClientFingerprint {
        let fingerprint = |text: &str| hex::encode(digest([text]));
        ClientFingerprint {
            id: fingerprint(id),
            secret: secret.map(fingerprint),
        }
    }

    /// Checks that a request comes from the client that this grant is for.
    pub(super) fn verify(&self, presented: &ClientFingerprint) -> Result<(), GrantError> {
        if self.id != presented.id {
            Err(GrantError::Grant("it belongs to another client"))
        } else if self.secret.is_some() && self.secret != presented.secret {
            Err(GrantError::Secret)
        } else {
            Ok(())
        }
    }
}

impl Grant {
    pub fn last_used(&self) -> u64 {
        self.rotations.first().copied().unwrap_or(self.since)
    }

    /// The text of a code or token of this grant, which is stored under `key`.
    pub(super) fn token(&self, key: &str, kind: GrantTokenKind, number: u64) -> String {
        let token = GrantToken {
            kind,
            grant: key,
            number,
        };
        token.write(&self.secret)
    }

    pub(super) fn check_resource(&self, resource: Option<&str>) -> Result<(), GrantError> {
        match (&self.consent.resource, resource) {
            (Some(granted), Some(requested)) if granted != requested => Err(GrantError::Resource),
            _ => Ok(()),
        }
    }

    /// The grant in its next generation. One for every endpoint narrows to the `resource` that its
    /// client names.
    pub(super) fn rotated(&self, resource: Option<&str>) -> Grant {
        let mut next = self.clone();
        next.consent.resource = next.consent.resource.or(resource.map(str::to_owned));
        next.generation += 1;
        next.rotations.insert(0, now());
        next.rotations.truncate(MAX_ROTATIONS);
        next
    }

    /// Whether a refresh token of this generation was replaced no more than `grace` ago.
    pub(super) fn is_in_grace(&self, generation: u64, grace: Duration) -> bool {
        let age = self.generation.checked_sub(generation + 1);
        let replaced = age.and_then(|age| self.rotations.get(age as usize));
        replaced.is_some_and(|replaced| now() <= replaced + grace.as_secs())
    }
}
