//! What a caller without credentials can make the gateway do.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn strangers_whose_documents_hang_do_not_keep_a_signed_in_person_waiting() {
    let fixture = Fixture::with(json!({"privateClientHosts": ["127.0.0.1"]})).await;
    let mut person = fixture.browser();
    fixture.allow(&mut person, "author", json!({})).await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let id = format!("https://{}/client", silent.local_addr().unwrap());
    let request = fixture.request(json!({"client_id": id}));
    let strangers = join_all((0..16).map(async |_| fixture.browser().get(&request).await));
    let meanwhile = async {
        let _fetches = join_all((0..16).map(|_| promptly("a fetch", silent.accept()))).await;
        assert_contains(
            &fixture.browser().get(&request).await.raw,
            "Sign in on your account page",
        );
        tokio::join!(
            person.get(&request),
            promptly("the person's fetch", silent.accept())
        )
        .0
    };
    let (pages, own) = tokio::join!(strangers, meanwhile);
    assert_lacks(&own.raw, "too many");
    pages
        .iter()
        .for_each(|page| assert_contains(&page.raw, "within 5"));
}

#[tokio::test]
async fn made_up_codes_reach_the_provider_32_at_a_time_and_hold_up_no_refresh() {
    let fixture = Fixture::new().await;
    let tokens = fixture.tokens("author").await;
    fixture.provider.state().delay = Duration::from_secs(13);
    let strangers = join_all((0..40).map(async |_| {
        let mut stranger = fixture.browser();
        let state = query_of(&stranger.get("/account/sign-in").await)["state"].clone();
        let back = format!("/oauth/callback?code=made-up&state={}", string(&state));
        stranger.get(&back).await
    }));
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        fixture.provider.state().delay = Duration::ZERO;
        granted(fixture.refresh(&tokens).await);
    };
    let pages = tokio::join!(strangers, meanwhile).0;
    let unsent = pages
        .iter()
        .filter(|page| page.raw.contains("too many sign-ins"));
    assert_eq!(unsent.count(), 8);
    fixture.tokens("lead").await;
}

#[tokio::test]
async fn strangers_large_forms_take_only_their_share_of_memory() {
    use tokio::io::AsyncWriteExt;

    let adjust = |setup: Setup| setup.config(json!({"memoryBudget": "32MiB"}));
    let fixture = Fixture::adjusted(Provider::new().await, adjust).await;
    let (tokens, address) = (fixture.tokens("author").await, fixture.gateway.address);
    let head =
        format!("POST /oauth/token HTTP/1.1\r\nhost: {address}\r\ncontent-length: 60001\r\n\r\n");
    let unfinished = head + &"x".repeat(60_000);
    let _senders = join_all((0..400).map(async |_| {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let _ = socket.write_all(unfinished.as_bytes()).await;
        socket
    }))
    .await;
    let shed = async || fixture.gateway.metric("trunkline_shed_total", &[]).await > 0.0;
    until("forms to be refused", shed).await;
    let tokens = granted(fixture.refresh(&tokens).await);
    fixture.client(&tokens).reaches(&fixture.mock).await;
    // Those that were kept have ten seconds.
    fixture
        .gateway
        .counts("trunkline_memory_held_bytes", &[], 0.0)
        .await;
}

#[tokio::test]
async fn a_redirect_uri_and_a_documents_url_have_512_bytes() {
    let fixture = Fixture::new().await;
    let uri = |length: usize| format!("https://127.0.0.1/{}", "x".repeat(length - 18));
    for (length, status) in [(512, 201), (513, 400)] {
        let client = json!({"redirect_uris": [uri(length)]});
        assert_eq!(fixture.register(client).await.status, status);
        let request = fixture.request(json!({"client_id": uri(length)}));
        let page = fixture.browser().get(&request).await;
        assert_eq!(page.raw.contains("at most 512"), length > 512);
    }
}
