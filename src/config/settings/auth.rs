//! `auth`: how users sign in.

mod jwt;
pub mod login;

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA256, digest};
use hex::FromHex;

use crate::config::diagnostic::suggestion;
use crate::config::model::{ApiKey, Auth};
use crate::config::parse::values::name;
use crate::config::parse::{ConfigSection, Field, keys};

keys! {
    pub mod key {
        /// API keys. `trunkline key new USER` makes one.
        KEYS = "keys": List(&Section(&[entry_key::ALL]));
        /// The issuers whose tokens are accepted.
        JWT = "jwt": List(&Section(&[jwt::key::ALL, jwt::claim_key::ALL]));
        /// The OpenID provider through which people sign in.
        LOGIN = "login": Section(&[login::key::ALL, jwt::claim_key::ALL]);
    }

    mod entry_key {
        /// The user whom the key stands for.
        USER = "user": Text, required;
        /// The user's groups.
        GROUPS = "groups": List(&Text);
        /// The key itself, best from a variable.
        KEY = "key": Text;
        /// The key's hash, in place of `key`.
        SHA256 = "sha256": Text;
    }
}

const MIN_KEY_LENGTH: usize = 16;

/// Reads `auth`. It is `None` for `auth: none`, and after an error.
pub fn read(field: Field) -> Option<Auth> {
    if field.as_written().is_some() {
        let text = field.text().filter(|text| text != "none")?;
        let hint = suggestion(&text, ["none"]);
        return field.reject(format!(
            "must be `none` or a map with `keys`, `jwt` or `login`{hint}"
        ));
    }
    let mut auth = ConfigSection::of(field)?;
    let login = auth.get(key::LOGIN);
    let methods = [auth.get(key::KEYS), auth.get(key::JWT)];
    let has_method = methods.into_iter().flatten().any(|list| !list.is_empty());
    let issuers = auth.get(key::JWT).map(jwt::read).unwrap_or_default();
    let mut seen = HashSet::new();
    let keys = auth.list(key::KEYS, |entry| api_key(entry, &mut seen));
    let misspelled = auth.finish();
    if !(has_method || login.is_some() || misspelled) {
        field.report_key(
            "`auth` has no way to sign in; add `keys`, `jwt` or `login`, or set `auth: none`",
        );
    }
    let login = login.and_then(|field| login::read(field, &issuers));
    Some(Auth {
        keys,
        issuers,
        login,
    })
}

/// The keys alone, even if they leave no way to sign in.
pub fn keys(field: Field) -> Option<Vec<ApiKey>> {
    let (mut auth, mut seen) = (ConfigSection::of(field)?, HashSet::new());
    auth.skip(|key| [key::JWT.name, key::LOGIN.name].contains(&key));
    let keys = auth.list(key::KEYS, |entry| api_key(entry, &mut seen));
    auth.finish();
    Some(keys)
}

fn api_key(field: Field, seen: &mut HashSet<[u8; 32]>) -> Option<ApiKey> {
    let mut entry = ConfigSection::of(field)?;
    let user = entry.get(entry_key::USER);
    let groups = entry.list(entry_key::GROUPS, name);
    let (key, hash) = (entry.get(entry_key::KEY), entry.get(entry_key::SHA256));
    let misspelled = entry.finish();
    if user.is_none() && !misspelled {
        field.report_key("a key needs a `user`");
    }
    let user = user.and_then(user_name);
    let sha256 = match (key, hash) {
        (Some(key), None) => hash_of(key)?,
        (None, Some(hash)) => {
            hash.parse(|text| FromHex::from_hex(text).map_err(|_| "must be 64 hexadecimal digits"))?
        }
        (None, None) if misspelled => return None,
        _ => return field.reject("needs exactly one of `key` and `sha256` in each entry"),
    };
    if !seen.insert(sha256) {
        return field.reject("has this key twice, so it would not tell who is calling");
    }
    Some(ApiKey {
        user: user?,
        groups,
        sha256,
    })
}

fn user_name(field: Field) -> Option<String> {
    match name(field)? {
        name if name.contains("://") => {
            field.reject("cannot have `://`, which marks an issuer's users")
        }
        name => Some(name),
    }
}

/// Reads a list of users or groups. An empty list, or one without `auth`, would match nobody and is
/// refused.
pub fn principals(
    field: Field,
    has_auth: bool,
    read: impl FnMut(Field) -> Option<String>,
) -> Vec<String> {
    if !has_auth {
        field.report_needs(format!(
            "`{}` needs `auth`; without it, every caller is the one user `local`",
            field.name
        ));
    }
    field.one_or_more(read)
}

fn hash_of(field: Field) -> Option<[u8; 32]> {
    let key = field.text()?;
    if key.len() < MIN_KEY_LENGTH {
        return field.reject(format!(
            "must have at least {MIN_KEY_LENGTH} characters; `trunkline key new USER` makes one"
        ));
    }
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return field.reject("must be ASCII with no space or line break, to fit in a header");
    }
    field.reader.sensitive().add(&key);
    digest(&SHA256, key.as_bytes()).as_ref().try_into().ok()
}
