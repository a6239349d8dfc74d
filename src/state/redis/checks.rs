//! Checking that a Redis can hold the store, and classifying its errors.

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, InfoDict, RedisError, cmd};

use crate::state::{StoreError, StoreResult};

const FORMAT: i64 = 1;
const FORMAT_KEY: &str = "trunkline:format";
/// The message that says that Redis was found empty.
pub const EMPTIED: &[u8] = b"emptied";

const RISK_UNKNOWN: &str =
    "it does not allow INFO, so whether it evicts keys or keeps them on disk is not known";
const RISK_NO_APPENDONLY: &str = "`appendonly` is off, so a crash loses recent sign-ins and credentials, \
                       and can bring back what was revoked or spent";
const RISK_EVICTS_COUNTS: &str =
    "when it is full, its `maxmemory-policy` evicts the counts of limits; set `noeviction`";

/// Refuses a Redis whose settings cannot work. Returns the risks that an operator may have
/// accepted.
pub async fn check_settings(
    connection: &mut MultiplexedConnection,
) -> StoreResult<Vec<&'static str>> {
    let info: InfoDict = match cmd("INFO").query_async(connection).await {
        Ok(info) => info,
        Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
            return Ok(vec![RISK_UNKNOWN]);
        }
        Err(error) => return Err(error.into()),
    };
    let value = |name| info.get::<String>(name).unwrap_or_default();
    let policy = match &*value("maxmemory") {
        "0" => String::new(),
        _ => value("maxmemory_policy"),
    };
    if value("cluster_enabled") == "1" {
        let reason = "it is part of a Redis Cluster; the store needs a single primary";
        return Err(StoreError::Misconfigured(reason.into()));
    } else if value("role") == "slave" {
        return Err(StoreError::Unavailable("it is a read-only replica".into()));
    } else if policy.starts_with("allkeys") {
        return Err(StoreError::Misconfigured(format!(
            "its `maxmemory-policy` is `{policy}`, which evicts pins and credentials; set `noeviction`"
        )));
    }
    let risks = [
        (value("aof_enabled") == "0", RISK_NO_APPENDONLY),
        (policy.starts_with("volatile"), RISK_EVICTS_COUNTS),
    ];
    let applying = risks.into_iter().filter(|(applies, _)| *applies);
    Ok(applying.map(|(_, risk)| risk).collect())
}

/// Checks the store's format, and marks an empty Redis with it. Returns whether it was empty. The
/// mark hides that from the other replicas, so they are told on `channel`.
pub async fn check_format(
    connection: &mut MultiplexedConnection,
    channel: &str,
) -> StoreResult<bool> {
    let format: Option<i64> = cmd("GET").arg(FORMAT_KEY).query_async(connection).await?;
    match format {
        Some(newer) if newer > FORMAT => Err(StoreError::Newer(newer)),
        Some(_) => Ok(false),
        None => {
            let mut marking = redis::pipe();
            marking.cmd("PUBLISH").arg((channel, EMPTIED));
            marking.cmd("SET").arg((FORMAT_KEY, FORMAT, "NX"));
            marking.exec_async(connection).await?;
            Ok(true)
        }
    }
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> StoreError {
        let message = error.to_string();
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                StoreError::Misconfigured("it wants another user or password".into())
            }
            (ErrorKind::Io | ErrorKind::Parse, _)
            | (_, Some("LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "MISCONF")) => {
                StoreError::Unavailable(message)
            }
            _ if message.contains("max number of clients") => StoreError::Unavailable(message),
            _ => StoreError::Refused(message),
        }
    }
}
