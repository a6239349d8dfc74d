//! Opening a connection over the transport that a server's entry names.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::connection::Connection;
use crate::config::{ProcessConfig, RemoteConfig, RemoteKind, TransportConfig};
use crate::outbound::context::InstanceContext;
use crate::outbound::error::{Symptom, UpstreamError};
use crate::outbound::process::{LaunchError, StderrTail};
use crate::outbound::transport::{
    HttpTransport, RemoteClient, TransportHandle, connect_sse, connect_stdio, connect_websocket,
};

/// Opens a server's connections, which share one pool of sockets.
#[derive(Default)]
pub struct Dialer {
    remote: OnceCell<Arc<RemoteClient>>,
}

impl Dialer {
    pub async fn dial(
        &self,
        instance: &Arc<InstanceContext>,
    ) -> Result<Arc<Connection>, UpstreamError> {
        match &instance.server.config.transport {
            TransportConfig::Process(config) => dial_process(instance, config).await,
            TransportConfig::Remote(remote) => {
                self.dial_remote(instance, remote, remote.kind).await
            }
        }
    }

    /// Connects over HTTP+SSE, if the configuration leaves the transport open and that works.
    pub async fn dial_fallback(&self, instance: &Arc<InstanceContext>) -> Option<Arc<Connection>> {
        match &instance.server.config.transport {
            TransportConfig::Remote(config) if config.kind == RemoteKind::Detect => {
                let dialing = self.dial_remote(instance, config, RemoteKind::Sse);
                dialing.await.ok()
            }
            _ => None,
        }
    }

    async fn dial_remote(
        &self,
        instance: &Arc<InstanceContext>,
        config: &RemoteConfig,
        kind: RemoteKind,
    ) -> Result<Arc<Connection>, UpstreamError> {
        let context = instance.transport_context();
        let build = async || RemoteClient::new(config).await.map(Arc::new);
        let remote = self.remote.get_or_try_init(build).await.cloned();
        let remote = remote.map_err(|error| {
            UpstreamError::not_sent(format!("its client could not be set up: {error}"))
        })?;
        let over = |transport| Connection::new(instance.clone(), transport);
        match kind {
            RemoteKind::Detect | RemoteKind::Http => {
                let http = HttpTransport::new(context, remote);
                Ok(over(TransportHandle::Http(http)))
            }
            RemoteKind::Sse => {
                connect_sse(context, remote, |sse| over(TransportHandle::Sse(sse))).await
            }
            RemoteKind::WebSocket => {
                let new_sink = |queue| over(TransportHandle::Queue(queue));
                connect_websocket(&context, &remote, new_sink).await
            }
        }
    }
}

async fn dial_process(
    instance: &Arc<InstanceContext>,
    config: &ProcessConfig,
) -> Result<Arc<Connection>, UpstreamError> {
    let process = instance.launch(config).await.map_err(|error| {
        let symptom = match error {
            LaunchError::NoFolder(_) => Symptom::NoFolder,
            LaunchError::NoCommand(_) => Symptom::NoCommand,
            LaunchError::NotStartable(..) => Symptom::NotStartable,
            LaunchError::Sandbox(_) => Symptom::NoSandbox,
            LaunchError::Install(_) => Symptom::NotInstalled,
        };
        let cause = instance.server.mask().apply(&error.to_string());
        UpstreamError::not_sent(cause).with_symptom(symptom)
    })?;
    let tail = Arc::new(StderrTail::of(&process.0));
    *instance.stderr.lock() = tail.clone();
    let new_sink = |queue| Connection::new(instance.clone(), TransportHandle::Queue(queue));
    let context = instance.transport_context();
    Ok(connect_stdio(context, process, tail, new_sink))
}
