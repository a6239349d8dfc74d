//! The connection to Redis, which one task keeps open. While it is down every use fails at once,
//! and no command is ever sent twice.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::aio::{self, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisResult, ScriptInvocation};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::address::{RedisAddress, RedisConnector};
use super::checks::{EMPTIED, check_format, check_settings};
use crate::state::pub_sub::{PubSub, PubSubEvent};
use crate::state::{StoreError, StoreResult, random};

/// Redis counts as unavailable when it does not respond for this long.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

/// A pair of sockets to Redis, for commands and for pub/sub, which are reopened together.
pub struct RedisConnection {
    /// The channel for commands, or why Redis is unavailable.
    state: watch::Sender<Result<CommandChannel, String>>,
    pub pub_sub: PubSub,
    /// The pub/sub channel. Channels are shared by all databases, so its name has the database's
    /// number.
    pub channel: String,
    /// A random id, which tells this replica's own messages from others'.
    origin: String,
    /// The topics on which a message could not be published.
    unsent: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct CommandChannel {
    commands: MultiplexedConnection,
    /// Cancelled by the first command that finds Redis unavailable.
    broken: CancellationToken,
    risks: Arc<[&'static str]>,
}

struct OpenConnection {
    connected: CommandChannel,
    messages: aio::PubSub,
    driver: AbortOnDropHandle<()>,
}

fn unavailable(cause: impl ToString) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}

async fn with_timeout<T>(work: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
    let outcome = timeout(RESPONSE_TIMEOUT, work).await;
    outcome.map_err(|_| unavailable(format!("it has not answered for {RESPONSE_TIMEOUT:?}")))?
}

impl RedisConnection {
    /// Starts the task that keeps the connection open, and returns after its first attempt.
    pub async fn start(
        address: &RedisAddress,
    ) -> StoreResult<(Arc<RedisConnection>, AbortOnDropHandle<()>)> {
        let connection = Arc::new(RedisConnection {
            state: watch::Sender::new(Err(String::new())),
            pub_sub: PubSub::default(),
            channel: format!("trunkline:news:{}", address.database),
            origin: hex::encode(random::<8>()),
            unsent: Mutex::default(),
        });
        let (report, first) = oneshot::channel();
        let (connector, redis) = (RedisConnector::new(address)?, address.to_string());
        let reconnecting = connection.clone().reconnect_loop(connector, redis, report);
        let reconnect_task = AbortOnDropHandle::new(tokio::spawn(reconnecting));
        first.await.map_or(Ok((connection, reconnect_task)), Err)
    }

    /// Connects, and reconnects after each failure. `first` gets the first attempt's error if that
    /// is permanent, and is otherwise dropped.
    async fn reconnect_loop(
        self: Arc<Self>,
        connector: RedisConnector,
        redis: String,
        first: oneshot::Sender<StoreError>,
    ) {
        let mut first = Some(first);
        loop {
            let error = match with_timeout(self.open(&connector)).await {
                Ok(opened) => {
                    tracing::info!(redis, "Redis is connected");
                    for risk in &*opened.connected.risks {
                        tracing::warn!(redis, cause = risk, "Redis may lose what is stored");
                    }
                    self.state
                        .send_modify(|state| *state = Ok(opened.connected.clone()));
                    self.pub_sub.notify_missed();
                    first = None;
                    let Err(error) = self.serve(opened).await;
                    error
                }
                Err(error) => error,
            };
            match (error, first.take()) {
                (StoreError::Unavailable(cause), _first) => self.mark_unavailable(&redis, cause),
                (permanent, Some(first)) => return drop(first.send(permanent)),
                (permanent, None) => self.mark_unavailable(&redis, permanent.to_string()),
            }
            sleep(RECONNECT_INTERVAL).await;
        }
    }

    fn mark_unavailable(&self, redis: &str, cause: String) {
        let before = self.state.send_replace(Err(cause.clone()));
        if before.err().as_ref() != Some(&cause) {
            tracing::error!(redis, cause, "Redis is unavailable");
        }
    }

    async fn open(&self, connector: &RedisConnector) -> StoreResult<OpenConnection> {
        let connect = async || match connector.connect().await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(StoreError::Misconfigured(format!("TLS failed: {error}")))
            }
            connected => connected.map_err(unavailable),
        };
        let info = &connector.connection_info;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut commands, driver) =
            MultiplexedConnection::new_with_config(info, connect().await?, config).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let risks = check_settings(&mut commands).await?.into();
        check_format(&mut commands, &self.channel).await?;
        let mut messages = aio::PubSub::new(info, connect().await?).await?;
        messages.subscribe(&self.channel).await?;
        // A Redis that cannot write its disk refuses this, though it answers all of the above.
        messages.ping::<()>().await?;
        let broken = CancellationToken::new();
        Ok(OpenConnection {
            connected: CommandChannel {
                commands,
                broken,
                risks,
            },
            messages,
            driver,
        })
    }

    /// Receives messages and sends heartbeats until the connection fails.
    async fn serve(&self, opened: OpenConnection) -> StoreResult<Infallible> {
        let (mut commands, broken) = (opened.connected.commands, opened.connected.broken);
        let (mut pings, messages) = opened.messages.split();
        let heartbeat = async {
            loop {
                self.announce_unsent().await?;
                sleep(HEARTBEAT_INTERVAL).await;
                with_timeout(async { Ok(pings.ping::<()>().await?) }).await?;
                if with_timeout(check_format(&mut commands, &self.channel)).await? {
                    return Err(unavailable("it has been emptied"));
                }
            }
        };
        let receiving = messages.for_each(|message| {
            self.dispatch(message.get_payload_bytes());
            std::future::ready(())
        });
        tokio::select! {
            failed = heartbeat => failed,
            () = receiving => Err(unavailable("the connection was closed")),
            _ = opened.driver => Err(unavailable("the connection was closed")),
            () = broken.cancelled() => Err(unavailable("a command got no answer, or one that asks to wait")),
        }
    }

    /// Delivers a message to its subscribers. A message is its origin, topic and text, separated by
    /// line feeds. One with no text says that messages on its topic could not be sent.
    fn dispatch(&self, message: &[u8]) {
        if message == EMPTIED {
            return self.pub_sub.notify_missed();
        }
        let mut parts = message.splitn(3, |byte| *byte == b'\n');
        if let (Some(origin), Some(Ok(topic))) = (parts.next(), parts.next().map(str::from_utf8))
            && origin != self.origin.as_bytes()
        {
            let text = parts.next().map(Bytes::copy_from_slice);
            let event = text.map_or(PubSubEvent::Missed, PubSubEvent::Message);
            self.pub_sub.deliver(topic, event);
        }
    }

    pub fn message_prefix(&self, topic: &str) -> String {
        format!("{}\n{topic}\n", self.origin)
    }

    pub async fn publish(&self, topic: &str, text: &[u8]) -> StoreResult<()> {
        let message = [self.message_prefix(topic).as_bytes(), text].concat();
        let sent = self.send(&message).await;
        if sent.is_err() {
            self.unsent.lock().insert(topic.to_owned());
        }
        sent
    }

    /// Tells the other replicas on which topics they have missed messages.
    async fn announce_unsent(&self) -> StoreResult<()> {
        let topics = self.unsent.lock().clone();
        for topic in topics {
            self.send(format!("{}\n{topic}", self.origin).as_bytes())
                .await?;
            self.unsent.lock().remove(&topic);
        }
        Ok(())
    }

    async fn send(&self, message: &[u8]) -> StoreResult<()> {
        self.query(redis::cmd("PUBLISH").arg(&self.channel).arg(message))
            .await
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> StoreResult<T> {
        self.execute(|mut commands| async move { command.query_async(&mut commands).await })
            .await
    }

    pub async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> StoreResult<T> {
        self.execute(|mut commands| async move { script.invoke_async(&mut commands).await })
            .await
    }

    async fn execute<T, Fut: Future<Output = RedisResult<T>>>(
        &self,
        command: impl FnOnce(MultiplexedConnection) -> Fut,
    ) -> StoreResult<T> {
        let connected = self.state.borrow().clone().map_err(unavailable)?;
        let response = with_timeout(async { Ok(command(connected.commands).await?) }).await;
        if response.as_ref().is_err_and(StoreError::is_unavailable) {
            connected.broken.cancel();
        }
        response
    }

    pub fn check_available(&self) -> StoreResult<()> {
        self.state.borrow().as_ref().map(drop).map_err(unavailable)
    }

    pub async fn wait_for_availability(&self, is_available: bool) {
        let mut states = self.state.subscribe();
        let _ = states.wait_for(|state| state.is_ok() == is_available).await;
    }

    pub fn risks(&self) -> Vec<&'static str> {
        let state = self.state.borrow();
        state.iter().flat_map(|open| open.risks.to_vec()).collect()
    }
}
