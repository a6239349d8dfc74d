//! Remembering whether each configured `groupsClaim` has ever been seen from its issuer.
//!
//! Issuers leave out a claim that would be empty, so one token without it says nothing. While no
//! token has had it, the issuer most likely does not send it, and nobody's groups are known.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::claims::find;
use crate::config::{Auth, IssuerConfig};
use crate::identity::Identity;
use crate::state::{Space, Store, StoreResult, Vault, digest};

/// How often the store is asked whether another process has seen a claim.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// One claim for each issuer that has `groupsClaim` set.
#[derive(Default)]
pub struct GroupsClaims(Vec<Arc<GroupsClaim>>);

struct GroupsClaim {
    issuer: String,
    name: Arc<str>,
    is_seen: AtomicBool,
    first_seen: Notify,
    vault: Vault,
}

impl GroupsClaims {
    /// Reads the store, unless `previous` has the same claim of the same issuer.
    pub async fn start(
        auth: Option<&Auth>,
        vault: &Vault,
        previous: Option<&GroupsClaims>,
    ) -> Arc<GroupsClaims> {
        let issuers = auth.iter().flat_map(|auth| {
            let provider = auth.login.iter().map(|login| &login.provider);
            provider.chain(&auth.issuers)
        });
        let expecting = Vec::from_iter(issuers.filter(|config| config.expects_groups));
        let mut claims = GroupsClaims::default();
        for config in expecting {
            if claims.of_issuer(&config.issuer).is_some() {
                continue;
            }
            let known = previous.and_then(|previous| previous.of_issuer(&config.issuer));
            claims.0.push(match known {
                Some(known) if *known.name == config.groups_claim => known.clone(),
                _ => GroupsClaim::start(config, vault).await,
            });
        }
        Arc::new(claims)
    }

    /// The claim that this user's issuer has never been seen to send, if there is one.
    pub fn unseen_for(&self, user: &str) -> Option<Arc<str>> {
        self.unseen(user).map(|claim| claim.name.clone())
    }

    /// Notes whether a verified token has the claim, and sets `unseen_groups_claim` if none has
    /// yet.
    pub(super) fn observe(&self, mut identity: Identity) -> Identity {
        if let Some(claim) = self.unseen(&identity.user) {
            if find(&identity.claims, &claim.name).is_some_and(|groups| !groups.is_null()) {
                claim.is_seen.store(true, Ordering::Relaxed);
                claim.first_seen.notify_one();
            } else {
                identity.unseen_groups_claim = Some(claim.name.clone());
            }
        }
        identity
    }

    /// Whether the claim has been seen since a cached identity was made.
    pub(super) fn is_outdated(&self, identity: &Identity) -> bool {
        identity.unseen_groups_claim.is_some() && self.unseen(&identity.user).is_none()
    }

    fn unseen(&self, user: &str) -> Option<&Arc<GroupsClaim>> {
        let (issuer, _subject) = user.split_once('#')?;
        self.of_issuer(issuer)
            .filter(|claim| !claim.is_seen.load(Ordering::Relaxed))
    }

    fn of_issuer(&self, issuer: &str) -> Option<&Arc<GroupsClaim>> {
        self.0.iter().find(|claim| claim.issuer == issuer)
    }
}

impl GroupsClaim {
    /// Starts tracking one issuer's claim. While the store cannot be read the claim counts as
    /// unseen, which grants nothing.
    async fn start(config: &IssuerConfig, vault: &Vault) -> Arc<GroupsClaim> {
        let claim = Arc::new(GroupsClaim {
            issuer: config.issuer.clone(),
            name: config.groups_claim.as_str().into(),
            is_seen: AtomicBool::new(false),
            first_seen: Notify::new(),
            vault: vault.clone(),
        });
        if !matches!(claim.sync().await, Ok(true)) {
            tokio::spawn(sync_until_stored(Arc::downgrade(&claim)));
        }
        claim
    }

    /// Writes to the store that the claim has been seen, or else reads whether it has. Returns
    /// whether the store now says so.
    async fn sync(&self) -> StoreResult<bool> {
        let (vault, space) = (&self.vault, Space::GroupsClaims);
        let key = hex::encode(digest([&*self.issuer, &*self.name]));
        if self.is_seen.load(Ordering::Relaxed) {
            vault.put(space, &key, &(), Store::FOREVER).await?;
            return Ok(true);
        }
        let is_stored = vault.get::<()>(space, &key).await?.is_some();
        self.is_seen.fetch_or(is_stored, Ordering::Relaxed);
        Ok(is_stored)
    }
}

async fn sync_until_stored(claim: Weak<GroupsClaim>) {
    let mut has_failed = false;
    while let Some(claim) = claim.upgrade() {
        let _ = tokio::time::timeout(POLL_INTERVAL, claim.first_seen.notified()).await;
        match claim.sync().await {
            Ok(true) => return,
            Err(error) if !has_failed => {
                error.log("whether an issuer sends `groupsClaim` cannot be read or stored");
                has_failed = true;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::jwk::Jwk;
    use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, encode};
    use serde_json::{Value, json};

    use super::*;
    use crate::auth::{Authenticator, claims};
    use crate::config::IssuerKeys;
    use crate::state::Sealer;

    /// An issuer, and the store that the gateways which trust it share.
    struct Fixture {
        config: IssuerConfig,
        key: EncodingKey,
        vault: Vault,
        _folder: tempfile::TempDir,
    }

    impl Fixture {
        fn new() -> Fixture {
            let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
            let public = DecodingKey::from_ed_der(pair.public_key_raw());
            let keys = json!({"keys": [Jwk::from_decoding_key(&public, None).unwrap()]});
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("keys.json");
            std::fs::write(&file, keys.to_string()).unwrap();
            let store = Store::open(&folder.path().join("state.db")).unwrap();
            Fixture {
                config: claims::tests::config(IssuerKeys::File(file)),
                key: EncodingKey::from_ed_der(&pair.serialize_der()),
                vault: Vault::new(store, Sealer::new(&["one".into()]).unwrap()),
                _folder: folder,
            }
        }

        async fn start(&self, previous: Option<&Authenticator>) -> Arc<Authenticator> {
            let auth = Auth {
                keys: Vec::new(),
                issuers: vec![self.config.clone()],
                login: None,
            };
            let known = previous.map(|previous| &*previous.groups_claims);
            let claims = GroupsClaims::start(Some(&auth), &self.vault, known).await;
            let started = Authenticator::start(&auth, "", claims, None, previous);
            started.await.unwrap()
        }

        /// The `unseen_groups_claim` of a token with this `realm`.
        async fn unseen(&self, gateway: &Authenticator, realm: Value) -> Option<String> {
            let claims = json!({"iss": self.config.issuer, "aud": "gateway", "sub": "author", "exp": u32::MAX, "realm": realm});
            let token = encode(&Header::new(Algorithm::EdDSA), &claims, &self.key).unwrap();
            let identity = gateway.identify(token.as_bytes()).await.unwrap();
            identity.unseen_groups_claim.as_deref().map(str::to_owned)
        }
    }

    #[tokio::test]
    async fn a_claim_is_unseen_until_any_gateway_on_the_store_has_had_a_token_with_it() {
        let mut fixture = Fixture::new();
        let (first, replica) = (fixture.start(None).await, fixture.start(None).await);
        for gateway in [&first, &replica] {
            for realm in [json!({}), json!({"roles": null})] {
                assert_eq!(fixture.unseen(gateway, realm).await.unwrap(), "realm.roles");
            }
        }

        assert_eq!(fixture.unseen(&first, json!({"roles": []})).await, None);
        assert_eq!(fixture.unseen(&first, json!({})).await, None);
        let reloaded = fixture.start(Some(&first)).await;
        assert_eq!(fixture.unseen(&reloaded, json!({})).await, None);
        let learning = async {
            while fixture.unseen(&replica, json!({})).await.is_some() {
                tokio::time::sleep(POLL_INTERVAL / 10).await;
            }
        };
        let learnt = tokio::time::timeout(20 * POLL_INTERVAL, learning).await;
        assert!(learnt.is_ok(), "the replica kept its cached identity");
        let restarted = fixture.start(None).await;
        assert_eq!(fixture.unseen(&restarted, json!({})).await, None);

        fixture.config.groups_claim = "teams".into();
        let changed = fixture.start(Some(&reloaded)).await;
        assert_eq!(fixture.unseen(&changed, json!({})).await.unwrap(), "teams");
    }

    #[tokio::test]
    async fn a_claim_that_is_only_the_default_is_never_unseen() {
        let mut fixture = Fixture::new();
        fixture.config.expects_groups = false;
        let gateway = fixture.start(None).await;
        assert_eq!(fixture.unseen(&gateway, json!({})).await, None);
    }
}
