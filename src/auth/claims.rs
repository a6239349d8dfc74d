//! Turning a verified token's claims into an identity.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::AuthError;
use crate::config::{Auth, IssuerConfig};
use crate::identity::Identity;
use crate::state::now;

pub type JwtClaims = Map<String, Value>;

pub const EMAIL: &str = "email";
pub const EMAIL_VERIFIED: &str = "email_verified";

pub const EXPIRED: AuthError = AuthError::Invalid("the token has expired");

/// Decides whether a subject can be a user's name without its issuer in front.
pub struct UserNaming {
    has_one_issuer: bool,
    key_users: HashSet<String>,
}

impl UserNaming {
    pub fn new(auth: &Auth) -> UserNaming {
        UserNaming {
            has_one_issuer: auth.issuer_names().len() == 1,
            key_users: auth.keys.iter().map(|key| key.user.clone()).collect(),
        }
    }
}

/// The identity that verified claims describe.
pub fn identity(
    config: &IssuerConfig,
    claims: JwtClaims,
    naming: &UserNaming,
) -> Result<Identity, AuthError> {
    let expires = claims.get("exp").and_then(Value::as_f64);
    let expires = expires.map(|exp| exp as u64).filter(|exp| *exp > now());
    let expires = expires.ok_or(EXPIRED)?;
    if config.user_claim == EMAIL {
        check_email(config, &claims)?;
    }
    let subject = find(&claims, &config.user_claim).and_then(text);
    let is_valid = |subject: &String| !subject.is_empty() && !subject.contains(char::is_control);
    let missing = AuthError::Invalid("the token names no user; see `userClaim`");
    let subject = subject.filter(is_valid).ok_or(missing)?;
    let user = format!("{}#{subject}", config.issuer);
    let is_unambiguous = naming.has_one_issuer && !naming.key_users.contains(&subject);
    // An issuer has `://`, which neither a bare name nor a key's user may have.
    let name = if is_unambiguous && !subject.contains("://") {
        subject
    } else {
        user.clone()
    };
    let groups = groups(&claims, &config.groups_claim)?;
    let with_prefix = |group| format!("{}{group}", config.groups_prefix);
    Ok(Identity {
        user: user.into(),
        name,
        groups: groups.into_iter().map(with_prefix).collect(),
        claims,
        expires: Some(expires),
        ..Identity::default()
    })
}

/// Refuses an email address that is not verified, since some issuers let anyone enter any address.
pub fn check_email(config: &IssuerConfig, claims: &JwtClaims) -> Result<(), AuthError> {
    match claims.get(EMAIL_VERIFIED).filter(|value| !value.is_null()) {
        Some(value) if *value == true || *value == "true" => Ok(()),
        Some(_) => Err(AuthError::Invalid("the token's email is not verified")),
        None if config.assumes_email_verified => Ok(()),
        None => Err(AuthError::Invalid(
            "the token does not say that its email is verified; see `assumeEmailVerified`",
        )),
    }
}

/// The user's groups. Groups that cannot be read are an error and not an empty list, since a rule
/// may deny by group.
fn groups(claims: &JwtClaims, claim: &str) -> Result<Vec<String>, AuthError> {
    let groups = find(claims, claim);
    // Entra leaves out a list that is too long, and says so in one of these ways.
    let distributed = claims
        .get("_claim_names")
        .and_then(|names| names.get(claim));
    let is_elsewhere =
        distributed.is_some() || claim == "groups" && claims.contains_key("hasgroups");
    if groups.is_none() && is_elsewhere {
        return Err(AuthError::Invalid(
            "the token leaves out its user's groups, since there are too many",
        ));
    }
    let names: Option<_> = items(groups).iter().map(text).collect();
    names.ok_or(AuthError::Invalid(
        "the token's groups are not names; see `groupsClaim`",
    ))
}

/// The values of a claim that may be a list, one value, or absent.
pub fn items(claim: Option<&Value>) -> &[Value] {
    match claim {
        None | Some(Value::Null) => &[],
        Some(Value::Array(items)) => items,
        Some(item) => std::slice::from_ref(item),
    }
}

/// The claim of exactly this name, which may be a URL, or else the one at this dotted path.
pub fn find<'a>(claims: &'a JwtClaims, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let (first, rest) = name.split_once('.')?;
        find(claims.get(first)?.as_object()?, rest)
    })
}

/// A string or an integer as text. Other numbers are rounded when parsed, so two could become one
/// name.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::IssuerKeys;

    pub fn config(keys: IssuerKeys) -> IssuerConfig {
        IssuerConfig {
            issuer: "https://idp.example".into(),
            audiences: vec!["gateway".into()],
            keys,
            extra_roots: Vec::new(),
            user_claim: "sub".into(),
            groups_claim: "realm.roles".into(),
            groups_prefix: String::new(),
            scopes: Vec::new(),
            expects_groups: true,
            assumes_email_verified: false,
        }
    }

    #[test]
    fn a_name_is_bare_only_where_nobody_else_could_have_it() {
        for (subject, name) in [
            (json!("author"), "author"),
            (json!(7), "7"),
            (json!("taken"), "https://idp.example#taken"),
            (json!("https://b#c"), "https://idp.example#https://b#c"),
        ] {
            let claims = json!({"sub": subject, "exp": now() + 60});
            let claims = claims.as_object().unwrap().clone();
            let naming = UserNaming {
                has_one_issuer: true,
                key_users: ["taken".into()].into(),
            };
            let user = identity(&config(IssuerKeys::Discovered), claims, &naming).unwrap();
            assert_eq!(user.name, name);
            assert!(user.user.starts_with("https://idp.example#"));
        }
    }

    #[test]
    fn groups_are_a_list_or_one_name_under_the_exact_claim_or_its_path() {
        for (claims, expected) in [
            (json!({}), Some(vec![])),
            (json!({"realm.roles": "a b"}), Some(vec!["a b"])),
            (json!({"realm": {"roles": ["a", 2]}}), Some(vec!["a", "2"])),
            (
                json!({"realm.roles": [], "realm": {"roles": "a"}}),
                Some(vec![]),
            ),
            (json!({"realm": {"roles": ["a", {"name": "b"}]}}), None),
        ] {
            let groups = groups(claims.as_object().unwrap(), "realm.roles").ok();
            assert_eq!(json!(groups), json!(expected), "{claims}");
        }
    }
}
