//! A server's `auth`: how the gateway shows who is calling.

use http::header::AUTHORIZATION;

use crate::config::diagnostic::suggestion;
use crate::config::model::{
    ExchangeConfig, ExchangeMode, Isolation, OauthConfig, ServerAuth, TokenPlacement,
    TransportConfig, UserTokenConfig,
};
use crate::config::parse::values::variant;
use crate::config::parse::{ConfigKey, ConfigSection, Field, Shape, address, keys};
use crate::config::settings::auth::login::parameter;
use crate::oauth::{ClientAuth, OauthClient, SigningKey};

keys! {
    pub mod key {
        /// How the gateway [shows the server who is calling](credentials.md): `none`, `oauth`, or a
        /// map with one method. The default is OAuth, if a remote server asks for it.
        AUTH = "auth": AnyOf(&[Word("none"), Word("oauth"), Variable, Section(&[method_key::ALL])]);
        /// Claude Code's spelling of `auth.oauth`.
        OAUTH = "oauth": Nullable(&OAUTH_SHAPE);
    }

    mod method_key {
        /// Each user's own grant.
        OAUTH = "oauth": Nullable(&OAUTH_SHAPE);
        /// One service identity for everyone.
        CLIENT_CREDENTIALS = "clientCredentials": NeedsAny(&[client_key::CLIENT_ID], &Section(&[client_key::ALL]));
        /// Exchanges the user's sign-in at the provider of `auth.login`.
        TOKEN_EXCHANGE = "tokenExchange": Nullable(&Section(&[exchange_key::ALL, client_key::ALL]));
        /// Each user enters a personal token.
        USER_TOKEN = "userToken": Nullable(&Section(&[user_token_key::ALL]));
    }

    mod client_key {
        /// A client that is registered at the server's issuer.
        CLIENT_ID = "clientId": Text;
        /// The client's secret.
        CLIENT_SECRET = "clientSecret": Text;
        /// A PEM key that signs the client's assertions, in place of a secret.
        PRIVATE_KEY_FILE = "privateKeyFile": Text;
        /// The `kid` of that key.
        KEY_ID = "keyId": Text;
        /// The authorization server to use in place of the one that the server names.
        ISSUER = "issuer": Text;
        /// The hosts at private addresses to which the OAuth metadata of a public server may lead.
        PRIVATE_HOSTS = "privateHosts": List(&Text);
        /// The scopes to ask for in place of those that the server names.
        SCOPES = "scopes": OneOrMore(&Text);
    }

    mod oauth_key {
        /// The HTTPS URL of a client metadata document.
        CLIENT_METADATA_URL = "clientMetadataUrl": Text;
        /// Further parameters of the authorization request.
        PARAMETERS = "parameters": Named(&Text);
        /// The issuer checks PKCE, though its metadata does not say so.
        ASSUME_PKCE = "assumePkce": Flag = false;
    }

    mod exchange_key {
        /// With `enterprise`, the server's own issuer gives the token. Only that mode takes a
        /// client or an issuer.
        MODE = "mode": Choice(ExchangeMode::VARIANTS) = "direct";
        /// Whom the token is for.
        AUDIENCE = "audience": Text;
    }

    mod user_token_key {
        /// What people are told about the token.
        HINT = "hint": Text;
        /// For a process: the variable that gets the token.
        ENV = "env": Text;
        /// For a URL: the header that carries the token.
        HEADER = "header": Text = "Authorization";
        /// What comes before the token in the header.
        PREFIX = "prefix": Text;
    }
}

const METHODS: [ConfigKey; 4] = [
    method_key::OAUTH,
    method_key::CLIENT_CREDENTIALS,
    method_key::TOKEN_EXCHANGE,
    method_key::USER_TOKEN,
];

const OAUTH_SHAPE: Shape = Shape::Ignoring(
    &["callbackPort"],
    &Shape::Section(&[client_key::ALL, oauth_key::ALL]),
);

/// The keys of `tokenExchange` that only `mode: enterprise` takes.
const ENTERPRISE_KEYS: &[ConfigKey] = &[
    client_key::CLIENT_ID,
    client_key::ISSUER,
    client_key::PRIVATE_HOSTS,
];

pub fn read(
    entry: &mut ConfigSection,
    transport: &TransportConfig,
    isolation: Option<Isolation>,
) -> ServerAuth {
    let is_shared = isolation == Some(Isolation::Shared);
    // Claude Code has `oauth` directly in the entry.
    let (field, auth) = match (entry.get(key::AUTH), entry.get(key::OAUTH)) {
        (Some(_), Some(field)) => (field, field.reject("cannot be given together with `auth`")),
        (Some(field), None) => (field, method(field, transport)),
        (None, Some(field)) => (field, oauth(field).map(ServerAuth::Oauth)),
        (None, None) if is_shared => return ServerAuth::None,
        (None, None) => return ServerAuth::default_for(transport),
    };
    let auth = auth.unwrap_or(ServerAuth::None);
    let header = match auth.placement() {
        Some(TokenPlacement::Header { name, .. }) => name,
        _ => &AUTHORIZATION,
    };
    let message = match (transport, &auth) {
        (_, ServerAuth::None) => return auth,
        _ if is_shared && auth.is_per_user() => {
            "gives each user their own credentials, so the server cannot have `isolation: shared`"
                .into()
        }
        (TransportConfig::Process(_), ServerAuth::UserToken(_)) => return auth,
        (TransportConfig::Process(_), _) => {
            "is only for a server with a `url`; a process can have `userToken`".into()
        }
        (TransportConfig::Remote(remote), _) if remote.headers.contains_key(header) => {
            format!("sets the header `{header}`, which the server already has")
        }
        _ => return auth,
    };
    field.reject(message).unwrap_or(auth)
}

fn method(field: Field, transport: &TransportConfig) -> Option<ServerAuth> {
    let methods = || METHODS.map(|method| method.name).join("`, `");
    if field.as_written().is_some() {
        return match &*field.text()? {
            "none" => Some(ServerAuth::None),
            "oauth" => Some(ServerAuth::Oauth(OauthConfig::DEFAULT)),
            other => field.reject(format!(
                "must be `none`, `oauth` or a map with one of `{}`{}",
                methods(),
                suggestion(other, ["none", "oauth"])
            )),
        };
    }
    let mut section = ConfigSection::of(field)?;
    let given = METHODS.map(|method| section.get(method));
    match (section.finish(), given) {
        (_, [Some(method), None, None, None]) => oauth(method).map(ServerAuth::Oauth),
        (_, [None, Some(method), None, None]) => client_credentials(method),
        (_, [None, None, Some(method), None]) => token_exchange(method),
        (_, [None, None, None, Some(method)]) => user_token(method, transport),
        (true, _) => None,
        (false, _) => field.reject(format!("needs exactly one of `{}`", methods())),
    }
}

fn oauth(field: Field) -> Option<OauthConfig> {
    let mut section = ConfigSection::of(field)?;
    // This is the port of Claude Code's redirect URI, and the gateway has its own.
    section.skip(|key| key == "callbackPort");
    let mut oauth = common(field, &mut section);
    let https = |text: &str| address::url(text, &["https"]).map(|_| text.to_owned());
    oauth.client_metadata_url = section.parse(oauth_key::CLIENT_METADATA_URL, https);
    oauth.parameters = section.map(oauth_key::PARAMETERS, parameter);
    oauth.assumes_pkce = section.flag(oauth_key::ASSUME_PKCE);
    section.finish();
    Some(oauth)
}

fn client_credentials(field: Field) -> Option<ServerAuth> {
    let mut section = ConfigSection::of(field)?;
    let oauth = common(field, &mut section);
    let proofs = [client_key::CLIENT_SECRET, client_key::PRIVATE_KEY_FILE];
    let has_proof = proofs.into_iter().any(|key| section.get(key).is_some());
    if !section.finish() && !has_proof {
        field.report_key(
            "`clientCredentials` needs `clientId`, and `clientSecret` or `privateKeyFile`",
        );
    }
    Some(ServerAuth::ClientCredentials(oauth))
}

fn token_exchange(field: Field) -> Option<ServerAuth> {
    let mut section = ConfigSection::of(field)?;
    let mode = section.read(exchange_key::MODE, variant);
    let exchange = ExchangeConfig {
        oauth: common(field, &mut section),
        mode: mode.unwrap_or(ExchangeMode::Direct),
        audience: section.read(exchange_key::AUDIENCE, Field::text),
    };
    let (misplaced, message) = match exchange.mode {
        ExchangeMode::Enterprise => {
            section.get(client_key::CLIENT_ID.required());
            let message = "is the server's issuer with `mode: enterprise`";
            (&[exchange_key::AUDIENCE][..], message)
        }
        ExchangeMode::Direct => {
            let message = "is only for `mode: enterprise`; otherwise that of `auth.login` is used";
            (ENTERPRISE_KEYS, message)
        }
    };
    for setting in misplaced.iter().filter_map(|&key| section.get(key)) {
        setting.reject::<()>(message);
    }
    section.finish_with(field, "`mode: enterprise`");
    let mut auths = field.reader.roots().filter_map(|root| root.member("auth"));
    if auths.all(|auth| auth.member("login").is_none()) {
        field.report_needs("`tokenExchange` needs `auth.login`, whose sign-in it exchanges");
    }
    Some(ServerAuth::TokenExchange(exchange))
}

/// Reads the client and the issuer, which every kind of OAuth has.
fn common(owner: Field, section: &mut ConfigSection) -> OauthConfig {
    let id = section.get(client_key::CLIENT_ID);
    let key_id = section.read(client_key::KEY_ID, Field::text);
    let secret = section.get(client_key::CLIENT_SECRET);
    let proof = match (secret, section.get(client_key::PRIVATE_KEY_FILE)) {
        (None, None) => Some(ClientAuth::None),
        _ if id.is_none() => owner.reject("has a secret or a key, but no `clientId`"),
        (Some(_), Some(file)) => file.reject("cannot be given together with `clientSecret`"),
        (Some(secret), None) => secret.text().map(|text| {
            secret.reader.sensitive().add(text.trim());
            ClientAuth::Secret(text.trim().into())
        }),
        (None, Some(file)) => file.file_text().and_then(|pem| {
            let key = SigningKey::from_pem(pem.as_bytes(), key_id).map(ClientAuth::Key);
            let message = "must name an unencrypted RSA or PKCS #8 private key in PEM";
            key.or_else(|| file.reject(message))
        }),
    };
    let client = id.and_then(Field::text).zip(proof);
    let issuer = |text: &str| address::protected_url(text).map(|_| text.to_owned());
    OauthConfig {
        client: client.map(|(id, proof)| OauthClient {
            id,
            authentication: proof,
        }),
        issuer: section.parse(client_key::ISSUER, issuer),
        private_hosts: section.list(client_key::PRIVATE_HOSTS, |host| host.parse(address::host)),
        scopes: section.get(client_key::SCOPES).map_or(Vec::new(), scopes),
        ..OauthConfig::DEFAULT
    }
}

/// Reads scopes from a list, or from one string with spaces as OAuth itself writes them.
fn scopes(field: Field) -> Vec<String> {
    let texts = match field.as_written() {
        Some(_) => Vec::from_iter(field.text()),
        None => field.list(Field::text),
    };
    let words = texts.iter().flat_map(|text| text.split_whitespace());
    words.map(str::to_owned).collect()
}

fn user_token(field: Field, transport: &TransportConfig) -> Option<ServerAuth> {
    let mut section = ConfigSection::of(field)?;
    let hint = section.read(user_token_key::HINT, Field::text);
    let placement = if let TransportConfig::Process(_) = transport {
        let name = section.read(user_token_key::ENV.required(), |name| {
            let is_name = |text: &str| !text.is_empty() && !text.contains('=');
            name.text_if(is_name, "must be the name of a variable")
        });
        section.finish_with(field, "`userToken` for a process");
        TokenPlacement::Variable(name?)
    } else {
        let name = section.parse(user_token_key::HEADER, super::remote::custom_header_name);
        let name = name.unwrap_or(AUTHORIZATION);
        let prefix = section.read(user_token_key::PREFIX, |prefix| match prefix.text()? {
            text if text.contains(char::is_control) => {
                prefix.reject("has a character that a header cannot carry")
            }
            // A scheme is a word of its own.
            text if text.ends_with(char::is_alphanumeric) => Some(text + " "),
            text => Some(text),
        });
        let prefix =
            prefix.unwrap_or_else(|| if name == AUTHORIZATION { "Bearer " } else { "" }.into());
        section.finish();
        TokenPlacement::Header { name, prefix }
    };
    Some(ServerAuth::UserToken(UserTokenConfig { placement, hint }))
}
