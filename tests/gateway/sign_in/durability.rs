//! Sign-ins and clients' grants outlast a `kill -9` and a full disk.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;

use super::*;
use crate::durability::{Disk, KILLS, STORE_FAILED};

#[tokio::test]
async fn a_kill_among_refreshes_ends_no_grant_and_brings_back_none_that_was_revoked() {
    // What a provider rotates to is lost if the kill comes while its answer is on the way.
    let provider = Provider::new().await;
    provider.state().gives_no_refresh_token = true;
    let grace = json!({"auth": {"login": {"refreshGrace": "5m"}}});
    let mut scene = Scene::adjusted(provider, |setup| setup.config(grace)).await;
    let accounts = ["author", "author", "lead"];
    let latest =
        join_all(accounts.map(async |account| RefCell::new(scene.tokens(account).await))).await;
    for _ in 0..KILLS {
        let (fresh, revoked) = (scene.tokens("lead").await, scene.tokens("lead").await);
        granted(
            scene
                .post("revoke", json!({"token": revoked["refresh_token"]}))
                .await,
        );
        let (browser, client_id) = (scene.browser(), scene.client_id.clone());
        let refresh = async |client: usize| {
            let token = latest[client].borrow()["refresh_token"].clone();
            let form = json!({"client_id": client_id, "grant_type": "refresh_token", "refresh_token": token});
            latest[client].replace(granted(browser.form("/oauth/token", form).answer().await));
        };
        scene.gateway = scene.gateway.kill_during(latest.len(), refresh).await.await;

        assert_eq!(
            (scene.status(&fresh).await, scene.status(&revoked).await),
            (200, 401)
        );
        for tokens in &latest {
            let last = tokens.borrow().clone();
            assert_eq!(scene.status(&last).await, 200);
            tokens.replace(granted(scene.refresh(&last).await));
        }
    }
}

#[tokio::test]
async fn a_providers_rotated_token_is_stored_before_the_client_is_answered() {
    let mut scene = Scene::new().await;
    let mut tokens = scene.tokens("author").await;
    for _ in 0..KILLS {
        tokens = granted(scene.refresh(&tokens).await);
        scene.gateway = scene.gateway.kill().await;
    }
    assert_eq!(scene.provider.state().refreshes, KILLS);
}

async fn on_disk() -> (Scene, Disk) {
    let mut disk = None;
    let mounted = |setup| {
        disk = Some(Disk::under(&setup));
        setup
    };
    (
        Scene::adjusted(Provider::new().await, mounted).await,
        disk.unwrap(),
    )
}

#[tokio::test]
async fn on_a_full_disk_nothing_is_granted_or_revoked_and_tokens_go_on_working() {
    Disk::apart(async || {
        let (scene, disk) = on_disk().await;
        let (tokens, code) = (
            scene.tokens("author").await,
            scene.code("lead", json!({})).await,
        );
        disk.fill();
        let revoke = json!({"token": tokens["refresh_token"]});
        for refused in [
            scene.refresh(&tokens).await,
            scene.redeem(&code, json!({})).await,
            scene.post("revoke", revoke).await,
        ] {
            assert_error(&refused, 503, "temporarily_unavailable");
            assert_contains(&refused.raw, STORE_FAILED);
        }
        let turned_away = scene.allow(&mut scene.browser(), "lead", json!({})).await;
        let said = format!("{:?} {}", turned_away.header("location"), turned_away.raw);
        assert!(
            !said.contains("code=") && said.replace('+', " ").contains(STORE_FAILED),
            "{said}"
        );
        assert_eq!(scene.provider.state().refreshes, 0);
        assert_eq!(scene.status(&tokens).await, 200);

        disk.make_room();
        granted(scene.refresh(&tokens).await);
        granted(scene.redeem(&code, json!({})).await);
        scene.tokens("lead").await;
    })
    .await;
}

#[tokio::test]
async fn a_token_that_the_provider_rotates_as_the_disk_fills_is_kept() {
    Disk::apart(async || {
        for has_reserve in [true, false] {
            let (mut scene, disk) = on_disk().await;
            let tokens = scene.tokens("author").await;
            scene.provider.state().delay = Duration::from_secs(1);
            let meanwhile = async {
                until("the refresh", async || {
                    scene.provider.state().refreshes == 1
                })
                .await;
                scene.provider.state().delay = Duration::ZERO;
                if has_reserve {
                    disk.fill()
                } else {
                    disk.fill_with_reserve()
                }
            };
            let (answer, ()) = tokio::join!(scene.refresh(&tokens), meanwhile);
            let tokens = if has_reserve {
                scene.gateway = scene.gateway.kill().await;
                granted(answer)
            } else {
                assert_error(&answer, 503, "temporarily_unavailable");
                tokens
            };
            disk.make_room();
            // The first may share the outcome of the round that was cut short.
            let tokens = granted(scene.refresh(&tokens).await);
            granted(scene.refresh(&tokens).await);
            assert!(scene.provider.state().refreshes > 1);
        }
    })
    .await;
}
