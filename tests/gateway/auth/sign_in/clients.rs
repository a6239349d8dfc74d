//! How clients make themselves known: by registering, or by a metadata document.

mod limits;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::harness::fixtures::jwt_issuer::Issuer;

#[tokio::test]
async fn a_registration_is_checked_and_bounded() {
    let fixture = Fixture::new().await;
    let many: Vec<_> = (0..100)
        .map(|n| format!("https://app.example/{n}"))
        .collect();
    for (changes, error) in [
        (json!({"redirect_uris": []}), "invalid_redirect_uri"),
        (
            json!({"redirect_uris": [REDIRECT, "http://app.example/done"]}),
            "invalid_redirect_uri",
        ),
        (
            json!({"redirect_uris": ["javascript:alert(1)"]}),
            "invalid_redirect_uri",
        ),
        (
            json!({"redirect_uris": REDIRECT}),
            "invalid_client_metadata",
        ),
        (json!({"redirect_uris": many}), "invalid_client_metadata"),
        (
            json!({"token_endpoint_auth_method": "private_key_jwt"}),
            "invalid_client_metadata",
        ),
        (
            json!({"client_name": "n".repeat(70_000)}),
            "invalid_request",
        ),
    ] {
        assert_error(&fixture.register(changes).await, 400, error);
    }
    let odd = fixture
        .register(json!({"client_name": "<script>\u{202e}"}))
        .await;
    assert_eq!(
        (odd.status, odd.header("access-control-allow-origin")),
        (201, Some("*"))
    );
    let page = fixture
        .browser()
        .get(&fixture.request(json!({"client_id": odd["client_id"]})))
        .await;
    assert_contains(&page.raw, r"&lt;script&gt;\u202e");
}

#[tokio::test]
async fn strangers_leave_nothing_in_the_store() {
    let fixture = Fixture::new().await;
    for _ in 0..5 {
        let request =
            fixture.request(json!({"client_id": fixture.register(json!({})).await["client_id"]}));
        fixture.browser().get(&request).await;
        fixture
            .browser()
            .post(&request, json!({"answer": "allow"}))
            .await
            .location();
        fixture.browser().get("/account/sign-in").await.location();
    }
    let store = rusqlite::Connection::open(fixture.gateway.setup.path("data/state.db")).unwrap();
    let query =
        "SELECT count(*) FROM entries WHERE space NOT IN ('configurations', 'listings', 'pins')";
    assert_eq!(
        store
            .query_row(query, [], |row| row.get::<_, u32>(0))
            .unwrap(),
        0
    );
}

#[tokio::test]
async fn a_client_that_asked_for_a_secret_must_show_it() {
    let mut fixture = Fixture::new().await;
    let client = fixture
        .register(json!({"token_endpoint_auth_method": "client_secret_post"}))
        .await;
    fixture.client_id = string(&client["client_id"]).to_owned();
    let code = fixture.code("author", json!({})).await;
    for wrong in ["", "wrong"] {
        assert_error(
            &fixture.redeem(&code, json!({"client_secret": wrong})).await,
            401,
            "invalid_client",
        );
    }
    let tokens = granted(
        fixture
            .redeem(&code, json!({"client_secret": client["client_secret"]}))
            .await,
    );
    assert_error(&fixture.refresh(&tokens).await, 401, "invalid_client");

    let basic = BASE64_STANDARD.encode(format!(
        "{}:{}",
        fixture.client_id,
        string(&client["client_secret"])
    ));
    let form = json!({"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]});
    granted(
        fixture
            .browser()
            .form("/oauth/token", form)
            .header("authorization", &format!("Basic {basic}"))
            .answer()
            .await,
    );
}

#[tokio::test]
async fn a_desktop_client_is_reached_by_its_own_scheme() {
    let fixture = Fixture::new().await;
    let uri = "cursor://anysphere.cursor-mcp/oauth/callback";
    let client = fixture.register(json!({"redirect_uris": [uri]})).await;
    let changes = json!({"client_id": client["client_id"], "redirect_uri": uri});
    let page = fixture
        .allow(&mut fixture.browser(), "author", changes.clone())
        .await
        .raw;
    let code = page
        .split(&format!("0; url={uri}?code="))
        .nth(1)
        .unwrap()
        .split('&')
        .next();
    granted(fixture.redeem(&json!(code), changes).await);
}

/// A gateway, and a site on loopback whose certificate it trusts.
async fn with_publisher(private_hosts: Value) -> (Fixture, Issuer, String) {
    let authority = Authority::new();
    let publisher = Issuer::serving(Some(authority.acceptor("localhost", "http/1.1"))).await;
    let origin = publisher
        .keys_url
        .replace("127.0.0.1", "localhost")
        .replace("/keys", "");
    let login = json!({"caFile": "ca.pem", "privateClientHosts": private_hosts});
    let adjust = |setup: Setup| {
        setup
            .file("ca.pem", &authority.pem())
            .config(json!({"auth": {"login": login}}))
    };
    (
        Fixture::adjusted(Provider::new().await, adjust).await,
        publisher,
        origin,
    )
}

fn publish(publisher: &Issuer, origin: &str, path: &str, changes: Value) -> String {
    let id = format!("{origin}{path}");
    let document = json!({"client_id": id, "client_name": "Published", "redirect_uris": ["http://127.0.0.1/done"]});
    publisher
        .site
        .lock()
        .documents
        .insert(path.into(), merged(document, changes));
    id
}

#[tokio::test]
async fn a_metadata_document_stands_in_for_a_registration() {
    let (mut fixture, publisher, origin) = with_publisher(json!(["localhost"])).await;
    // The publisher counts the fetches of this path.
    fixture.client_id = publish(&publisher, &origin, "/keys", json!({}));
    let page = fixture.browser().get(&fixture.request(json!({}))).await;
    assert_contains(&page.raw, "published by <strong>localhost");
    let tokens = fixture.tokens("author").await;
    fixture
        .client(&granted(fixture.refresh(&tokens).await))
        .reaches(&fixture.mock)
        .await;
    assert_eq!(publisher.site.lock().key_fetches, 1);

    let published = |path, changes| publish(&publisher, &origin, path, changes);
    for (id, why) in [
        (
            published("/copy", json!({"client_id": fixture.client_id})),
            "is not its URL",
        ),
        (
            published(
                "/moved",
                json!({"redirect_uris": ["https://app.example/done"]}),
            ),
            "`redirect_uri`",
        ),
        (
            published("/large", json!({"padding": "x".repeat(20_000)})),
            "limit",
        ),
        (
            published(
                "/secret",
                json!({"token_endpoint_auth_method": "client_secret_post"}),
            ),
            "must be `none`",
        ),
        (format!("{origin}/absent"), "404"),
        (format!("{origin}/a/../keys"), "plain `https`"),
        (format!("{origin}/"), "plain `https`"),
        (fixture.client_id.replace("https", "http"), "plain `https`"),
    ] {
        let page = fixture
            .browser()
            .get(&fixture.request(json!({"client_id": id})))
            .await;
        assert_eq!(page.status, 400, "{id}");
        assert_contains(&page.raw, why);
    }
}

#[tokio::test]
async fn a_document_at_a_private_address_is_not_fetched() {
    let (fixture, publisher, origin) = with_publisher(json!([])).await;
    for origin in [origin.replace("localhost", "127.0.0.1"), origin] {
        let id = publish(&publisher, &origin, "/keys", json!({}));
        assert_contains(
            &fixture
                .browser()
                .get(&fixture.request(json!({"client_id": id})))
                .await
                .raw,
            "not public",
        );
    }
    assert_eq!(publisher.site.lock().key_fetches, 0);
}

#[tokio::test]
async fn a_users_grants_and_browser_sessions_are_bounded() {
    let fixture = Fixture::new().await;
    let (in_use, mut browser) = (fixture.tokens("author").await, fixture.browser());
    for _ in 0..33 {
        browser = fixture.browser();
        fixture.allow(&mut browser, "author", json!({})).await;
    }
    for _ in 0..70 {
        browser
            .post(&fixture.request(json!({})), json!({"answer": "allow"}))
            .await
            .location();
    }
    let store = rusqlite::Connection::open(fixture.gateway.setup.path("data/state.db")).unwrap();
    let query = "SELECT count(*) FROM entries WHERE space = ? AND expires > unixepoch()";
    let count = |space| {
        store
            .query_row(query, [space], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    assert_eq!(count("browsers"), 32);
    assert!(count("grants") <= 100);
    granted(fixture.refresh(&in_use).await);
}
