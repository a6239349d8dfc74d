//! Refuses an issuer at which anyone can get an account, unless strangers are kept out.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use url::Url;

use crate::config::diagnostic::quoted;
use crate::config::model::{Config, IssuerConfig, LoginConfig};
use crate::config::parse::Field;
use crate::identity::Identity;
use crate::policy::Effect;

/// The hosts of issuers that sign in anyone, or give a token to anyone's CI job.
const OPEN_HOSTS: &[&str] = &[
    "accounts.google.com",
    "accounts.spotify.com",
    "agent.buildkite.com",
    "api.login.yahoo.com",
    "appleid.apple.com",
    "codeberg.org",
    "discord.com",
    "gitea.com",
    "github.com",
    "gitlab.com",
    "huggingface.co",
    "id.twitch.tv",
    "login.live.com",
    "login.salesforce.com",
    "oauth.battle.net",
    "orcid.org",
    "slack.com",
    "www.dropbox.com",
    "www.facebook.com",
    "www.linkedin.com",
    "www.paypal.com",
];

/// Microsoft's tenants that are no one organisation's. The last holds all personal accounts.
const OPEN_TENANTS: &[&str] = &[
    "common",
    "organizations",
    "consumers",
    "9188040d-6c67-4c5b-b112-36a304b66dad",
];

/// The claims by which these issuers name an account or its organisation. A stranger may have any
/// other claim with the value that is asked for, as with `email_verified` or `name`.
const IDENTIFYING_CLAIMS: &[&str] = &[
    "sub",
    "email",
    "preferred_username",
    "hd",
    "oid",
    "tid",
    "organization_id",
    "organization_slug",
    "https://slack.com/team_id",
    "https://slack.com/user_id",
    "namespace_id",
    "namespace_path",
    "project_id",
    "project_path",
    "repository",
    "repository_id",
    "repository_owner",
    "repository_owner_id",
];

/// The list claims by which these issuers name an account's groups.
const MEMBERSHIP_CLAIMS: &[&str] = &[
    "groups",
    "groups_direct",
    "https://gitlab.org/claims/groups/owner",
    "https://gitlab.org/claims/groups/maintainer",
    "https://gitlab.org/claims/groups/developer",
];

/// A name that no configuration has.
const STRANGER: &str = "stranger@stranger.invalid";

const BY_POLICY: &str = "set `policy.default: deny` and give each `allow` its `users` or `groups`, \
    with a `userClaim` that people cannot choose, such as `sub` or `email`";

/// Reports each open issuer that lets strangers in. `field` is that of `config.auth`.
pub fn check(field: Field, config: &Config) {
    let is_complete = field.reader.all_files_parsed();
    let Some(auth) = config.auth.as_ref().filter(|_| is_complete) else {
        return;
    };
    // Under a `userClaim` that people choose, a stranger can take the name of a user with rights.
    let exposed_host = |known: &IssuerConfig| {
        let has_chosen_names = !IDENTIFYING_CLAIMS.contains(&known.user_claim.as_str());
        open_host(&known.issuer)
            .filter(|_| has_chosen_names || serves_strangers(config, &known.issuer))
    };
    if let Some((field, login)) = field.member("login").zip(auth.login.as_ref())
        && !requires_identity(login)
        && let Some(host) = exposed_host(&login.provider)
    {
        let example = match &*host {
            "accounts.google.com" => "hd: example.com",
            "gitlab.com" | "codeberg.org" | "gitea.com" => "groups: [GROUP]",
            "slack.com" => "'https://slack.com/team_id': ID",
            _ => "sub: [ID]",
        };
        field.report_key(format!(
            "anyone can get an account at {}, and so use this gateway; require a claim that only \
             your people have, as in `requireClaims: {{ {example} }}`, or {BY_POLICY}",
            quoted(&host)
        ));
    }
    // An audience keeps nobody out: a service account or a CI job chooses its own.
    let hosts = auth.issuers.iter().filter_map(exposed_host);
    for (host, field) in hosts.zip(field.member("jwt").into_iter().cycle()) {
        field.report_key(format!(
            "anyone can get a token from {}, and so use this gateway; {BY_POLICY}, or a `when` on \
             a claim that names your organisation",
            quoted(&host)
        ));
    }
}

/// The issuer's host, if the issuer is open to anyone.
fn open_host(issuer: &str) -> Option<String> {
    let url = Url::parse(issuer).ok()?;
    let (host, tenant) = (url.host_str()?, url.path_segments()?.next()?);
    let is_open = match host {
        "login.microsoftonline.com" | "sts.windows.net" => is_open_tenant(tenant),
        // With a path, it is one enterprise's own.
        "token.actions.githubusercontent.com" => tenant.is_empty(),
        _ => OPEN_HOSTS.contains(&host),
    };
    is_open.then(|| host.to_owned())
}

fn is_open_tenant(tenant: &str) -> bool {
    OPEN_TENANTS.contains(&&*tenant.to_ascii_lowercase())
}

fn requires_identity(login: &LoginConfig) -> bool {
    let mut required = login.required_claims.iter();
    required.any(|(claim, values)| match claim.as_str() {
        "tid" => !values.iter().any(|tenant| is_open_tenant(tenant)),
        claim => IDENTIFYING_CLAIMS.contains(&claim) || MEMBERSHIP_CLAIMS.contains(&claim),
    })
}

/// Whether the policy gives a stranger anything. It tries one whose token has hardly any claim, and
/// one whose token has every claim that a condition reads. What the second could get by choosing a
/// claim's value, a tool or arguments counts too.
fn serves_strangers(config: &Config, issuer: &str) -> bool {
    let policy = &config.policy;
    let conditions = policy.rules.iter().filter_map(|rule| rule.when.as_ref());
    let claims = conditions.flat_map(|when| when.claims()).map(|claim| {
        let value = match claim.as_str() {
            claim if IDENTIFYING_CLAIMS.contains(&claim) => json!(STRANGER),
            claim if MEMBERSHIP_CLAIMS.contains(&claim) => json!([STRANGER]),
            // It passes a test for a flag or for presence, and cannot be evaluated in any other.
            _ => json!(true),
        };
        (claim.clone(), value)
    });
    let with_claims = stranger(issuer, vec![STRANGER.to_owned()], claims.collect());
    let without_claims = stranger(issuer, Vec::new(), Map::new());
    let servers = config.servers.iter().map(|server| server.name.as_str());
    // Without servers, it is judged as it would be for the first one.
    let mut servers = servers.chain(config.servers.is_empty().then_some(STRANGER));
    servers.any(|server| {
        policy.might_see(&with_claims, server, |effect| effect == Effect::Allow)
            || policy.might_see(&without_claims, server, |effect| effect != Effect::Allow)
    })
}

fn stranger(issuer: &str, groups: Vec<String>, mut claims: Map<String, Value>) -> Arc<Identity> {
    claims.insert("iss".into(), issuer.into());
    let mut user = Identity::named(&format!("{issuer}#{STRANGER}"), groups);
    if let Some(user) = Arc::get_mut(&mut user) {
        user.claims = claims;
    }
    user
}
