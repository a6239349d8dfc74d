//! The grants that need no browser: client credentials, and token exchange for a user's sign-in at
//! the provider.

use super::CredentialError;
use super::discovery::{Discovery, canonical_uri};
use super::source::TokenSource;
use crate::auth::SignInError;
use crate::config::{ExchangeConfig, ExchangeMode};
use crate::identity::User;
use crate::oauth::TokenResponse;

const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const ID_TOKEN: &str = "urn:ietf:params:oauth:token-type:id_token";
const ID_JAG: &str = "urn:ietf:params:oauth:token-type:id-jag";

impl TokenSource {
    /// Gets the service's token, by the client credentials grant.
    pub async fn service_token(&self) -> Result<TokenResponse, CredentialError> {
        let discovery = self.resource.discover().await?;
        let scope = discovery.scopes.join(" ");
        let grant = [("grant_type", "client_credentials"), ("scope", &scope)];
        self.request_as_client(&discovery, grant).await
    }

    /// Exchanges a user's sign-in for a token: directly (RFC 8693), or through an ID-JAG.
    pub async fn exchange(
        &self,
        user: &User,
        config: &ExchangeConfig,
    ) -> Result<TokenResponse, CredentialError> {
        let provider = self.shared.provider.load_full();
        let provider = provider.ok_or("there is no `auth.login`".to_owned())?;
        let sign_in = provider.tokens(user).await.map_err(|error| match error {
            SignInError::Unavailable(cause) => cause.into(),
            SignInError::Refused(_) => CredentialError::sign_in(
                "it is reached with your sign-in at the team's provider, and you have none",
            ),
        })?;
        let metadata = provider.metadata().await?;
        let exchange = async |form: &[(&str, &str)]| {
            let form = [&[("grant_type", EXCHANGE)], form].concat();
            let exchanged = provider.client.tokens(&provider.http, &metadata, &form);
            let failed = |error| format!("on exchanging your sign-in, {error}");
            exchanged.await.map_err(failed)
        };
        if config.mode == ExchangeMode::Direct {
            // Providers that select by `audience` refuse a `resource`.
            let resource = match (&self.resource.url, &config.audience) {
                (Some(url), None) => canonical_uri(url),
                _ => String::new(),
            };
            let form = [
                ("subject_token", &*sign_in.access_token),
                ("subject_token_type", ACCESS_TOKEN),
                ("requested_token_type", ACCESS_TOKEN),
                ("audience", config.audience.as_deref().unwrap_or_default()),
                ("resource", &resource),
                ("scope", &config.oauth.scopes.join(" ")),
            ];
            return Ok(exchange(&form).await?);
        }
        let id_token = sign_in.id_token.ok_or_else(|| {
            CredentialError::sign_in("your sign-in at the team's provider is too old for it")
        })?;
        let discovery = self.resource.discover().await?;
        let form = [
            ("subject_token", &*id_token),
            ("subject_token_type", ID_TOKEN),
            ("requested_token_type", ID_JAG),
            ("audience", &discovery.metadata.issuer),
            ("resource", &discovery.resource),
            ("scope", &discovery.scopes.join(" ")),
        ];
        let assertion = exchange(&form).await?.access_token;
        let grant = [("grant_type", JWT_BEARER), ("assertion", &assertion)];
        self.request_as_client(&discovery, grant).await
    }

    async fn request_as_client(
        &self,
        discovery: &Discovery,
        [grant, detail]: [(&str, &str); 2],
    ) -> Result<TokenResponse, CredentialError> {
        let metadata = &discovery.metadata;
        let client = self.resource.settings().client.as_ref();
        let client = client.ok_or("there is no `clientId`".to_owned())?;
        self.check_issuer(client, metadata).await?;
        let form = [grant, detail, ("resource", &discovery.resource)];
        let tokens = client.tokens(&self.resource.http, metadata, &form).await;
        let tokens = tokens.map_err(|error| error.to_string())?;
        self.remember_issuer(client, metadata).await?;
        Ok(tokens)
    }
}
