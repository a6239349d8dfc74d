//! `auth.jwt`: the issuers whose tokens are accepted.

use crate::config::model::{IssuerConfig, IssuerKeys};
use crate::config::parse::values::{certificates, name, non_blank};
use crate::config::parse::{ConfigSection, Field, address, keys};

keys! {
    pub mod key {
        /// A URL, spelled exactly as the tokens' `iss`.
        ISSUER = "issuer": Text, required;
        /// `aud` must have one of these.
        AUDIENCE = "audience": OneOrMore(&Text), required;
        /// Where the signing keys are, in place of the issuer's metadata.
        JWKS_URL = "jwksUrl": Text;
        /// A file with the signing keys.
        JWKS_FILE = "jwksFile": Text;
    }

    pub mod claim_key {
        /// A PEM file of certificates to trust besides the system's.
        CA_FILE = "caFile": Text;
        /// The claim that names the user.
        USER_CLAIM = "userClaim": Text = "sub";
        /// The issuer verifies email addresses, though its tokens have no `email_verified`.
        ASSUME_EMAIL_VERIFIED = "assumeEmailVerified": Flag = false;
        /// The claim that lists the user's groups.
        GROUPS_CLAIM = "groupsClaim": Text = "groups";
        /// Put before each group, so that one issuer cannot assert another's.
        GROUPS_PREFIX = "groupsPrefix": Text;
        /// The scopes to ask the issuer for.
        SCOPES = "scopes": OneOrMore(&Text);
    }
}

pub fn read(list: Field) -> Vec<IssuerConfig> {
    let mut issuers: Vec<IssuerConfig> = Vec::new();
    for field in list.items() {
        match issuer(field, issuers.is_empty()) {
            Some(new) if issuers.iter().any(|old| old.issuer == new.issuer) => {
                field.report_key("this issuer is given twice; `audience` takes a list");
            }
            new => issuers.extend(new),
        }
    }
    issuers
}

fn issuer(field: Field, is_first: bool) -> Option<IssuerConfig> {
    let mut entry = ConfigSection::of(field)?;
    let keys = match (entry.get(key::JWKS_URL), entry.get(key::JWKS_FILE)) {
        (None, None) => Some(IssuerKeys::Discovered),
        (Some(url), None) => url.parse(address::protected_url).map(IssuerKeys::Url),
        (None, Some(file)) => file.existing_file().map(IssuerKeys::File),
        (Some(_), Some(file)) => file.reject("cannot be given together with `jwksUrl`"),
    };
    if let Some(IssuerKeys::Url(url)) = &keys {
        field.reader.sensitive().scan_url(url);
    }
    let is_contacted = matches!(keys, Some(IssuerKeys::Discovered));
    let issuer = entry.parse(key::ISSUER, |text| identifier(text, is_contacted));
    let audiences = entry.one_or_more(key::AUDIENCE, non_blank);
    let users = claim_settings(&mut entry, issuer, is_first);
    entry.finish_with(field, "an issuer");
    Some(IssuerConfig {
        audiences: audiences?,
        keys: keys?,
        ..users?
    })
}

/// The settings that `jwt` and `login` have in common.
pub fn claim_settings(
    entry: &mut ConfigSection,
    issuer: Option<String>,
    is_first: bool,
) -> Option<IssuerConfig> {
    let extra_roots = entry.read(claim_key::CA_FILE, certificates);
    let user_claim = entry.read(claim_key::USER_CLAIM, name);
    let groups_claim = entry.read(claim_key::GROUPS_CLAIM, name);
    let groups_prefix = entry.read(claim_key::GROUPS_PREFIX, Field::text);
    // Whoever can name a group at a further issuer must not thereby join the first one's.
    let groups_prefix =
        groups_prefix.or_else(|| Some(format!("{}#", issuer.as_ref().filter(|_| !is_first)?)));
    let scopes = entry.one_or_more(claim_key::SCOPES, scope);
    let assumes_email_verified = entry.flag(claim_key::ASSUME_EMAIL_VERIFIED);
    Some(IssuerConfig {
        issuer: issuer?,
        expects_groups: groups_claim.is_some(),
        assumes_email_verified,
        audiences: Vec::new(),
        keys: IssuerKeys::Discovered,
        extra_roots: extra_roots.unwrap_or_default(),
        user_claim: user_claim.unwrap_or_else(|| "sub".into()),
        groups_claim: groups_claim.unwrap_or_else(|| "groups".into()),
        groups_prefix: groups_prefix.unwrap_or_default(),
        scopes: scopes.unwrap_or_default(),
    })
}

/// Checks an issuer identifier. It has `://` and no `#`, so that `<issuer>#<subject>` is
/// unambiguous.
pub fn identifier(text: &str, is_contacted: bool) -> Result<String, String> {
    address::public_url(text)?;
    if is_contacted {
        address::protected_url(text)?;
    }
    if !text.contains("://") || text.contains(char::is_whitespace) {
        return Err("must be a URL, spelled exactly as the tokens' `iss`".into());
    }
    Ok(text.to_owned())
}

/// Reads one scope, which must be fit to go between quotes in a header.
fn scope(field: Field) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\\');
    let is_scope = |text: &str| !text.is_empty() && text.chars().all(is_allowed);
    field.text_if(is_scope, "must be one scope, with no spaces or quotes")
}
