//! How the gateway authenticates to a server.

use http::HeaderName;
use http::header::AUTHORIZATION;
use strum::{EnumString, VariantNames};

use super::TransportConfig;
use crate::oauth::OauthClient;

/// A server's `auth`.
#[derive(Clone, Debug, PartialEq)]
pub enum ServerAuth {
    None,
    /// `Oauth` with default settings, but only once the server asks for it.
    Detect,
    Oauth(OauthConfig),
    ClientCredentials(OauthConfig),
    TokenExchange(ExchangeConfig),
    UserToken(UserTokenConfig),
}

/// The gateway's settings as an OAuth client of a server's authorization server.
#[derive(Clone, Debug, PartialEq)]
pub struct OauthConfig {
    pub client: Option<OauthClient>,
    /// The authorization server to use in place of the one that the server names.
    pub issuer: Option<String>,
    /// Hosts at private addresses to which a server at a public address may lead.
    pub private_hosts: Vec<String>,
    /// The scopes to ask for in place of those that the server names.
    pub scopes: Vec<String>,
    pub client_metadata_url: Option<String>,
    /// Further parameters of the authorization request.
    pub parameters: Vec<(String, String)>,
    /// Whether to trust that the issuer checks PKCE although its metadata does not say so.
    pub assumes_pkce: bool,
}

/// The settings for exchanging a user's sign-in for a server's token.
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeConfig {
    /// The OAuth settings. Only `Enterprise` uses their client and issuer.
    pub oauth: OauthConfig,
    pub mode: ExchangeMode,
    pub audience: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum ExchangeMode {
    /// The provider issues the server's token.
    Direct,
    /// The provider issues an assertion, for which the server's own issuer gives the token.
    Enterprise,
}

/// The settings for a token that each user enters.
#[derive(Clone, Debug, PartialEq)]
pub struct UserTokenConfig {
    pub placement: TokenPlacement,
    /// What people are told about the token to enter.
    pub hint: Option<String>,
}

/// Where a user's token is put for the server.
#[derive(Clone, Debug, PartialEq)]
pub enum TokenPlacement {
    Header { name: HeaderName, prefix: String },
    Variable(String),
}

impl OauthConfig {
    pub const DEFAULT: OauthConfig = OauthConfig {
        client: None,
        issuer: None,
        private_hosts: Vec::new(),
        scopes: Vec::new(),
        client_metadata_url: None,
        parameters: Vec::new(),
        assumes_pkce: false,
    };
}

impl ServerAuth {
    /// Whether the settings say that each user has a credential of their own.
    pub fn is_per_user(&self) -> bool {
        matches!(
            self,
            ServerAuth::Oauth(_) | ServerAuth::TokenExchange(_) | ServerAuth::UserToken(_)
        )
    }

    pub fn placement(&self) -> Option<&TokenPlacement> {
        match self {
            ServerAuth::UserToken(token) => Some(&token.placement),
            _ => None,
        }
    }

    /// The `auth` of a server that sets none.
    pub(in crate::config) fn default_for(transport: &TransportConfig) -> ServerAuth {
        match transport {
            TransportConfig::Remote(remote) if !remote.headers.contains_key(AUTHORIZATION) => {
                ServerAuth::Detect
            }
            _ => ServerAuth::None,
        }
    }
}
