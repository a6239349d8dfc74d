//! Credentials toward servers: each user's own grant or token, and the service's.

mod changes;
mod connecting;
mod doctor;
mod durability;
mod fleet;
mod issuer;
mod links;
mod neighbours;
mod refreshing;
mod reload;
mod service;
mod shared_store;
mod user_tokens;

use crate::harness::*;
use issuer::Issuer;

const AUTHENTICATE: &str = "mock__authenticate";

#[track_caller]
fn link_in(answer: &Message) -> String {
    let link = string(&answer["result"]["_meta"]["trunkline/signIn"]);
    assert_contains(string(&answer["result"]["content"][0]["text"]), link);
    link.to_owned()
}

async fn link_of(gateway: &Gateway, user: &str) -> String {
    let client = gateway.client(Modern).user(user).without_links();
    link_in(&client.call(AUTHENTICATE, json!({})).await)
}

/// Follows a link as `user`, who has an account of the same name at the issuer. Gives the last page.
async fn follow(gateway: &Gateway, issuer: &Issuer, user: &str, link: &str) -> Message {
    let mut browser = gateway.browser_of(user).await;
    let sent = browser.get(link).await;
    browser.get(&issuer.approve(sent.location(), user)).await
}

async fn connect(gateway: &Gateway, issuer: &Issuer, user: &str) {
    let page = follow(gateway, issuer, user, &link_of(gateway, user).await).await;
    assert_contains(&page.raw, "now yours to use");
}

/// A gateway before one protected server, to which `author` has connected and `guest` has not.
async fn connected(kind: Kind) -> (Gateway, Issuer, Mock) {
    let issuer = Issuer::new();
    let mock = issuer.protect(Mock::new(kind));
    let gateway = before(&mock).await;
    connect(&gateway, &issuer, "author").await;
    (gateway, issuer, mock)
}

async fn before(mock: &Mock) -> Gateway {
    start(Gateway::before([mock]).users(&["author", "guest"])).await
}

async fn start(setup: Setup) -> Gateway {
    let gateway = setup.listening().await;
    gateway.state("mock", "needs-auth").await;
    let sign_in = "trunkline_server_requires_sign_in";
    gateway.counts(sign_in, &[("server", "mock")], 1.0).await;
    gateway
}
