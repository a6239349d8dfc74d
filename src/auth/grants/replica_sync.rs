//! Noticing that another replica has ended a grant, or the sign-in that it depends on.

use super::record::Grant;
use crate::auth::{Provider, SignInError};
use crate::state::{Space, StoreResult};

impl Provider {
    /// Reads again the grants in use here whose keys begin with `prefix`, and revokes those that
    /// have ended.
    pub async fn recheck_grants(&self, prefix: &str) -> StoreResult<()> {
        for key in self.revocations.watched(prefix) {
            let has_ended = match self.vault.get::<Grant>(Space::Grants, &key).await? {
                Some(grant) => matches!(
                    self.current_identity(&grant.sign_in).await,
                    Err(SignInError::Refused(_))
                ),
                None => true,
            };
            if has_ended {
                self.revocations.revoke(&key);
            }
        }
        Ok(())
    }
}
