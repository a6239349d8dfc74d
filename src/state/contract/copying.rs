//! Copying a SQLite store into Redis.

use super::*;

fn vault(store: &Store, secrets: &[&str]) -> Vault {
    let secrets: Vec<_> = secrets.iter().map(|&secret| secret.into()).collect();
    Vault::new(store.clone(), Sealer::new(&secrets).unwrap())
}

#[tokio::test]
async fn a_copy_keeps_expiries_overwrites_nothing_and_is_sealed_anew() {
    let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start());
    let path = folder.path().join("state.db");
    let (from, to) = (
        Store::open(&path).unwrap(),
        connect(&address_of(&redis)).await,
    );
    for (key, lifetime) in [("hour", HOUR), ("expired", Duration::ZERO), ("taken", HOUR)] {
        put(&from, key, b"copied", lifetime).await;
    }
    put(&to, "taken", b"its own", HOUR).await;
    for secret in ["old", "lost"] {
        vault(&from, &[secret])
            .put(Space::Grants, secret, &"token", Store::FOREVER)
            .await
            .unwrap();
    }

    let tallies = vault(&to, &["new", "old"]).copy_from(&path).await.unwrap();
    let tallies = tallies.iter().filter(|of| of.copied > 0);
    let tallies: Vec<_> = tallies
        .map(|of| (of.kind, of.copied, of.already_there, of.unreadable))
        .collect();
    assert_eq!(tallies, [("approvals", 1, 1, 0), ("grants", 2, 0, 1)]);
    assert_eq!(get(&to, "taken").await.unwrap(), b"its own");
    assert_eq!(get(&to, "expired").await, None);
    let expires: u64 = redis
        .ask(&["ZSCORE", "trunkline:approvals:expiries", "hour"])
        .parse()
        .unwrap();
    assert!((3500..=3601).contains(&(expires / 1000 - now())));
    for (key, secret) in [("old", "new"), ("lost", "lost")] {
        let kept = vault(&to, &[secret])
            .get::<String>(Space::Grants, key)
            .await;
        assert_eq!(kept.unwrap().unwrap().value, "token");
    }
}
