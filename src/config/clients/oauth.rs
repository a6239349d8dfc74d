//! Translates each client's OAuth settings for a server into `auth.oauth`.

use super::ClientApp;
use crate::config::parse::MapEntry;

/// The keys that concern the client's own callback, or only say that there is OAuth.
const CLIENT_ONLY_KEYS: &[&str] = &[
    "callbackPort",
    "callback_port",
    "callback_url",
    "redirectUri",
    "enabled",
];

pub fn translate(members: &mut Vec<MapEntry>, client: Option<ClientApp>) {
    let is_theirs = |entry: &mut MapEntry| match &*entry.key {
        "oauth" => entry.node.is_map(),
        "auth" => entry.node.get("CLIENT_ID").is_some(),
        "scopes" | "oauth_resource" => client == Some(ClientApp::Codex),
        _ => false,
    };
    let theirs = Vec::from_iter(members.extract_if(.., is_theirs));
    let is_in_force = |entry: &&MapEntry| entry.node.text_of("enabled") != Some("false");
    let in_force = theirs.iter().filter(is_in_force);
    let settings = in_force.flat_map(|entry| match &*entry.key {
        "oauth" | "auth" => entry.node.members(),
        _ => std::slice::from_ref(entry),
    });
    let settings = settings.filter(|entry| !CLIENT_ONLY_KEYS.contains(&&*entry.key));
    let oauth = Vec::from_iter(settings.map(|entry| {
        let key = match &*entry.key {
            "client_id" | "CLIENT_ID" => "clientId",
            "client_secret" | "CLIENT_SECRET" => "clientSecret",
            other => other,
        };
        entry.node.clone().under(key, entry.location)
    }));
    // The map gets its own location, so that an error in one setting is not attributed to all.
    let is_owner = |entry: &&MapEntry| matches!(&*entry.key, "oauth" | "auth");
    if let Some(first) = oauth.first() {
        let owner = theirs.iter().find(is_owner);
        let location = owner.map_or(first.node.location, |owner| owner.location);
        let oauth = MapEntry::new("oauth", location, oauth);
        members.push(MapEntry::new("auth", location, vec![oauth]));
    }
}
