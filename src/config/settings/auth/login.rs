//! `auth.login`: the OpenID provider to which the gateway sends people.

use std::time::Duration;

use secrecy::SecretString;

use super::jwt;
use crate::config::model::{Config, IssuerConfig, LoginConfig};
use crate::config::parse::values::{duration, flag, non_blank};
use crate::config::parse::{ConfigSection, Field, address, keys};

keys! {
    pub mod key {
        /// The provider's URL.
        ISSUER = "issuer": Text, required;
        /// The gateway's application at the provider.
        CLIENT_ID = "clientId": Text, required;
        /// The application's secret.
        CLIENT_SECRET = "clientSecret": Text;
        /// Further parameters of the authorization request.
        PARAMETERS = "parameters": Named(&Text);
        /// The claims that a person must have, each with the values that will do.
        REQUIRE_CLAIMS = "requireClaims": Named(&OneOrMore(&Text));
        /// Also asks the provider's userinfo endpoint for claims.
        USERINFO = "userinfo": Flag = true;
        /// The hosts at private addresses from which clients' metadata may be fetched.
        PRIVATE_CLIENT_HOSTS = "privateClientHosts": List(&Text);
        /// The lifetime of the gateway's access tokens.
        ACCESS_TOKEN_LIFETIME = "accessTokenLifetime": Time = "10m";
        /// How long a replaced refresh token still works.
        REFRESH_GRACE = "refreshGrace": Time = "30s";
    }
}

/// The parameters that the gateway sets itself, since the safety of the flow rests on them.
const OWN_PARAMETERS: [&str; 9] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

pub fn read(field: Field, others: &[IssuerConfig]) -> Option<LoginConfig> {
    let mut login = ConfigSection::of(field)?;
    let issuer = login.parse(key::ISSUER, |text| jwt::identifier(text, true));
    let client_id = login.read(key::CLIENT_ID, non_blank);
    let client_secret = login.read(key::CLIENT_SECRET, secret);
    let has_prefix = login.get(jwt::claim_key::GROUPS_PREFIX).is_some();
    let provider = jwt::claim_settings(&mut login, issuer, true);
    let parameters = login.map(key::PARAMETERS, parameter);
    let required_claims = login.map(key::REQUIRE_CLAIMS, |claim| {
        Some((claim.name.to_owned(), claim.one_or_more(Field::text)))
    });
    let asks_userinfo = login.read(key::USERINFO, flag);
    let private_client_hosts =
        login.list(key::PRIVATE_CLIENT_HOSTS, |host| host.parse(address::host));
    let token_lifetime = login.read(key::ACCESS_TOKEN_LIFETIME, seconds(3600));
    let refresh_grace = login.read(key::REFRESH_GRACE, seconds(300));
    login.finish_with(field, "`login`");

    let provider = IssuerConfig {
        audiences: vec![client_id.clone()?],
        ..provider?
    };
    for other in others {
        if other.issuer != provider.issuer && other.groups_prefix.is_empty() && !has_prefix {
            field.report_key(
                "`login` and an issuer of `jwt` could assert each other's groups; \
                 give one a `groupsPrefix`, or `login` an empty one to share them",
            );
        } else if other.issuer == provider.issuer {
            check_agreement(field, &provider, other);
        }
    }
    Some(LoginConfig {
        provider,
        client_id: client_id?,
        client_secret,
        parameters,
        private_client_hosts,
        required_claims,
        asks_userinfo: asks_userinfo.unwrap_or(true),
        token_lifetime: token_lifetime.unwrap_or(Duration::from_secs(600)),
        refresh_grace: refresh_grace.unwrap_or(Duration::from_secs(30)),
    })
}

/// Checks that `login` and `jwt` name an issuer's users and groups alike, so that nobody escapes a
/// rule by choosing how to sign in.
fn check_agreement(field: Field, login: &IssuerConfig, jwt: &IssuerConfig) {
    for (key, of_login, of_jwt) in [
        ("userClaim", &login.user_claim, &jwt.user_claim),
        ("groupsClaim", &login.groups_claim, &jwt.groups_claim),
        ("groupsPrefix", &login.groups_prefix, &jwt.groups_prefix),
    ] {
        if of_login != of_jwt {
            field.report_key(format!(
                "`login` needs the `{key}` that its issuer has under `jwt`"
            ));
        }
    }
}

/// Checks that the gateway's own address is HTTPS or loopback, since codes and tokens travel to it.
pub fn check_address(auth: Field, config: &Config) {
    let is_safe = match &config.public_url {
        Some(url) => address::protected_url(url.as_str()).is_ok(),
        None => config.listen.ip().to_canonical().is_loopback(),
    };
    if let Some(login) = auth.member("login").filter(|_| !is_safe) {
        login
            .report_key("beyond loopback, `login` needs a `publicUrl` that starts with `https://`");
    }
}

fn secret(field: Field) -> Option<SecretString> {
    let message = "is empty; leave it out for an application that has none";
    let secret = field.text_if(|text| !text.trim().is_empty(), message)?;
    field.reader.sensitive().add(&secret);
    Some(secret.into())
}

/// Reads a further parameter of an authorization request.
pub fn parameter(field: Field) -> Option<(String, String)> {
    if OWN_PARAMETERS.contains(&field.name) {
        return field.reject("is set by the gateway, and cannot be among `parameters`");
    }
    Some((field.name.to_owned(), field.text()?))
}

fn seconds(most: u64) -> impl Fn(Field) -> Option<Duration> {
    move |field| match duration(field)? {
        time if (1..=most).contains(&time.as_secs()) => Some(time),
        _ => field.reject(format!("must be between `1s` and `{}m`", most / 60)),
    }
}
