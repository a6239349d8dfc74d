//! What every backend of the store must do, run against each.
//!
//! The tests that need redis-server are behind the feature `redis-tests`; `tests/interop/run` runs them.

#[cfg(feature = "redis-tests")]
mod copying;
#[cfg(feature = "redis-tests")]
mod counting;
#[cfg(feature = "redis-tests")]
#[allow(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../tests/external/programs/redis.rs"]
mod server;
#[cfg(feature = "redis-tests")]
mod shared;

use std::time::Duration;

use futures_util::future::join_all;
#[cfg(feature = "redis-tests")]
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::*;
#[cfg(feature = "redis-tests")]
use server::Redis;

const SPACE: Space = Space::Approvals;
const HOUR: Duration = Duration::from_secs(3600);

#[cfg(feature = "redis-tests")]
fn address_of(redis: &Redis) -> RedisAddress {
    RedisAddress {
        host: redis.address.ip().into(),
        port: redis.address.port(),
        database: 0,
        user: None,
        password: None,
        tls: None,
    }
}

/// Over TLS, in another database, as a user with only the rights that the docs list.
#[cfg(feature = "redis-tests")]
fn guarded() -> (Redis, RedisAddress) {
    let rights = "~trunkline:* &trunkline:* +@read +@write +@scripting +@pubsub +@connection +time -@dangerous +info";
    let redis = Redis::with_tls(&[
        "user default off",
        &format!("user gateway on >p@ss/word {rights}"),
    ]);
    let address = RedisAddress {
        database: 3,
        user: Some("gateway".into()),
        password: Some("p@ss/word".into()),
        tls: Some(vec![
            CertificateDer::from_pem_file(redis.ca_file()).unwrap(),
        ]),
        ..address_of(&redis)
    };
    (redis, address)
}

/// Connected, however busy the machine is.
#[cfg(feature = "redis-tests")]
async fn connect(address: &RedisAddress) -> Store {
    let store = Store::connect(address).await.unwrap();
    promptly(store.wait_for_availability(true)).await;
    store
}

async fn promptly<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(40), work)
        .await
        .unwrap()
}

/// Each case gets two handles on one store, as two processes would have.
macro_rules! contract {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                let open = || Store::open(&folder.path().join("state.db")).unwrap();
                super::$case(open(), open()).await;
            })*
        }
        #[cfg(feature = "redis-tests")]
        mod redis {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let redis = Redis::start();
                let address = address_of(&redis);
                super::$case(connect(&address).await, connect(&address).await).await;
            })*
        }
        #[cfg(feature = "redis-tests")]
        mod redis_with_tls_and_a_user {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let (_redis, address) = guarded();
                super::$case(connect(&address).await, connect(&address).await).await;
            })*
        }
    };
}

contract!(
    any_bytes_come_back_from_their_own_space,
    an_expired_value_is_absent_to_every_method,
    one_insert_and_one_replace_of_many_succeed,
    no_update_is_lost,
    a_prefix_finds_its_keys_with_the_longest_lasting_first,
    many_entries_are_listed_swapped_and_removed,
    what_is_kept_for_ever_crowds_out_nothing_that_expires,
    a_lock_has_one_holder_at_a_time,
);

async fn put(store: &Store, key: &str, value: &[u8], lifetime: Duration) {
    store
        .put(SPACE, key.into(), value.into(), lifetime)
        .await
        .unwrap();
}

async fn get(store: &Store, key: &str) -> Option<Vec<u8>> {
    store.get(SPACE, key.into()).await.unwrap()
}

async fn keys(store: &Store, prefix: &str, most: usize) -> Vec<String> {
    let all = store.all(SPACE, prefix.into(), most).await.unwrap();
    all.into_iter().map(|(key, _)| key).collect()
}

async fn any_bytes_come_back_from_their_own_space(one: Store, other: Store) {
    let (every_byte, large) = (Vec::from_iter(0..=255), vec![7; 2 << 20]);
    for (key, value) in [("", &b""[..]), ("é \n*", &every_byte), ("large", &large)] {
        put(&one, key, b"earlier", HOUR).await;
        put(&one, key, value, Store::FOREVER).await;
        assert_eq!(get(&other, key).await.as_deref(), Some(value));
        assert_eq!(other.get(Space::Pins, key.into()).await.unwrap(), None);
    }
    one.remove(SPACE, vec!["large".into(), "absent".into()])
        .await
        .unwrap();
    assert_eq!(get(&other, "large").await, None);
}

async fn what_is_kept_for_ever_crowds_out_nothing_that_expires(one: Store, other: Store) {
    put(&one, "lasting", b"", Store::FOREVER).await;
    put(&one, "passing", b"", HOUR).await;
    let expiring = other.all_expiring(SPACE, 1).await.unwrap();
    assert_eq!(expiring, [("passing".to_owned(), Vec::new())]);
}

async fn an_expired_value_is_absent_to_every_method(one: Store, other: Store) {
    put(&one, "kept", b"old", HOUR).await;
    put(&one, "key", b"old", Duration::from_secs(1)).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(get(&other, "key").await, None);
    assert_eq!(keys(&other, "k", 9).await, ["kept"]);
    assert_eq!(other.count(SPACE, "k".into()).await.unwrap(), 1);
    let new = Some((b"new".into(), HOUR));
    assert!(
        !other
            .replace(SPACE, "key".into(), b"old".into(), new)
            .await
            .unwrap()
    );
    let inserted = other.insert(SPACE, "key".into(), b"new".into(), HOUR);
    assert_eq!(inserted.await.unwrap(), b"new");

    put(&one, "gone", b"old", Duration::ZERO).await;
    one.remove_expired().await.unwrap();
    assert_eq!(other.count(SPACE, String::new()).await.unwrap(), 2);
}

async fn one_insert_and_one_replace_of_many_succeed(one: Store, other: Store) {
    let rivals = || [&one, &other].into_iter().cycle().zip(0..16);
    let inserts = rivals().map(|(store, own)| store.insert(SPACE, "key".into(), vec![own], HOUR));
    let inserted: Vec<_> = join_all(inserts)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert!(inserted.iter().all(|value| *value == inserted[0]));

    for (old, new) in [
        (inserted[0].clone(), Some((vec![99], HOUR))),
        (vec![99], None),
    ] {
        let tries =
            rivals().map(|(store, _)| store.replace(SPACE, "key".into(), old.clone(), new.clone()));
        let won = join_all(tries).await.into_iter().map(Result::unwrap);
        assert_eq!(won.filter(|won| *won).count(), 1);
        assert_eq!(get(&one, "key").await, new.map(|(value, _)| value));
    }
}

async fn no_update_is_lost(one: Store, other: Store) {
    let updates = [&one, &other]
        .into_iter()
        .cycle()
        .zip(0..16)
        .map(|(store, own)| {
            store.update(SPACE, "key", HOUR, move |old| {
                Ok((Some([old.unwrap_or_default(), &[own]].concat()), ()))
            })
        });
    join_all(updates).await.into_iter().for_each(Result::unwrap);
    let mut all = get(&one, "key").await.unwrap();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..16));
}

async fn a_prefix_finds_its_keys_with_the_longest_lasting_first(one: Store, other: Store) {
    for (key, hours) in [
        ("a/", 2),
        ("a/~", 3),
        ("a/1", 1),
        ("a", 9),
        ("a0", 8),
        ("*/", 7),
    ] {
        put(&one, key, b"", HOUR * hours).await;
    }
    assert_eq!(keys(&other, "a/", usize::MAX).await, ["a/~", "a/", "a/1"]);
    assert_eq!(keys(&other, "", 2).await, ["a", "a0"]);
    assert_eq!(keys(&other, "*", 9).await, ["*/"]);
    assert_eq!(other.count(SPACE, "a/".into()).await.unwrap(), 3);
    assert_eq!(other.count(SPACE, "b".into()).await.unwrap(), 0);
}

async fn many_entries_are_listed_swapped_and_removed(one: Store, other: Store) {
    let names: Vec<_> = (0..513).map(|number| format!("{number:03}")).collect();
    for (name, hours) in names.iter().zip(1..) {
        put(&one, name, b"old", HOUR * hours).await;
    }
    put(&one, "000", b"changed", HOUR).await;
    let swaps = names
        .iter()
        .map(|name| (name.clone(), b"old".into(), b"new".into()));
    one.swap_values(SPACE, swaps.collect()).await.unwrap();

    let mut all = other.all(SPACE, String::new(), usize::MAX).await.unwrap();
    assert!(all.iter().map(|(key, _)| key).eq(names.iter().rev()));
    assert_eq!(all.pop().unwrap().1, b"changed");
    assert!(all.iter().all(|(_, value)| value == b"new"));
    other.remove(SPACE, names[1..].to_vec()).await.unwrap();
    assert_eq!(keys(&one, "", 9).await, ["000"]);
}

async fn a_lock_has_one_holder_at_a_time(one: Store, other: Store) {
    let [one, other] =
        [one, other].map(|store| Vault::new(store, Sealer::new(&["one".into()]).unwrap()));
    let first = one.lock("key").await.unwrap();
    let second = tokio::time::timeout(Duration::from_millis(100), other.lock("key"));
    assert!(second.await.is_err());
    drop(first);
    promptly(other.lock("key")).await.unwrap();
}
