//! Running as one of several replicas: joining the others, serving them, and leaving without a
//! failed call.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Request;
use hyper::body::Incoming;
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use super::serve::bind;
use super::{StartError, start_error};
use crate::admin;
use crate::cluster::{Cluster, ClusterKeys, ReplicaListener};
use crate::config::Config;
use crate::gateway::Gateway;
use crate::inbound::http::HttpService;
use crate::inbound::{Edge, replicas};

/// How long a replica keeps serving after it reports unready, so that the load balancer and the
/// other replicas notice.
const UNREADY_GRACE: Duration = Duration::from_secs(5);
/// How long a connection that was accepted at the last moment has to send its request.
pub const LINGER: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// This process's membership of the cluster, and its listener for the other replicas.
pub struct Replica {
    cluster: Arc<Cluster>,
    listener: ReplicaListener,
}

impl Replica {
    /// Joins the other replicas, if the store is one that they can share.
    pub async fn join(
        gateway: &Gateway,
        running: &TaskTracker,
        http_services: Arc<ArcSwap<HttpService>>,
    ) -> Result<Option<Replica>, StartError> {
        let (config, shared) = (&gateway.config, &gateway.shared);
        if !shared.store.is_shared() {
            return Ok(None);
        }
        let (listener, bound) = bind(match config.peers.listen {
            Some(address) => address,
            None => (address_toward_store(config).await?, 0).into(),
        })?;
        let address = match config.peers.advertise {
            Some(address) => address,
            None if bound.ip().is_unspecified() => {
                (address_toward_store(config).await?, bound.port()).into()
            }
            None => bound,
        };
        let keys = ClusterKeys::new(&config.secrets)
            .map_err(start_error("cannot derive the replicas' key"))?;
        let metrics = shared.metrics.register_cluster();
        let metrics = metrics.map_err(start_error("cannot set up the metrics"))?;
        let (store, hub) = (shared.store.clone(), shared.hub.clone());
        let cluster = Cluster::new(address, keys, store, hub, metrics);
        let _ = shared.cluster.set(cluster.clone());

        let serve = move |request: Request<Incoming>| {
            let http_service = http_services.load_full();
            async move {
                match request.uri().path() {
                    path if replicas::is_broadcast_path(path) => {
                        replicas::serve_broadcast(http_service.edge(), request).await
                    }
                    admin::TEST_CALL_PATH => {
                        admin::serve_forwarded_test_call(&http_service.edge().gateway, request)
                            .await
                    }
                    _ => http_service.serve_forwarded(request).await,
                }
            }
        };
        let listener = ReplicaListener::start(&cluster, listener, serve, running.clone())
            .map_err(start_error("cannot serve the other replicas"))?;
        cluster.join().await;
        if gateway.output().is_some() && config.output.store.is_none() && !cluster.is_alone() {
            tracing::warn!(
                cause = "each keeps them in its own data folder; set `output.store`",
                "replicas cannot read each other's spills"
            );
        }
        Ok(Some(Replica { cluster, listener }))
    }

    /// Hands the users over, and returns when the calls here have finished. That includes parked
    /// calls, since input responses still arrive through the other replicas.
    pub async fn drain(&self, edge: &Edge, running: &TaskTracker) {
        let noticed = Instant::now() + UNREADY_GRACE;
        self.cluster.leave().await;
        sleep_until(noticed).await;
        edge.gateway.draining.cancel();
        while edge.has_parked_calls() || !running.is_empty() {
            sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn close(&self) {
        let closed = self.listener.close();
        let _ = tokio::join!(self.cluster.deregister(), timeout(LINGER, closed));
    }
}

pub fn rotate_keys(edge: &Edge) {
    let gateway = &edge.gateway;
    if let Some(cluster) = gateway.cluster()
        && let Err(cause) = cluster.keys.rotate(&gateway.config.secrets)
    {
        tracing::error!(%cause, "the replicas' key could not be derived; the old one stays");
    }
}

/// This host's address on its route to the store, where the other replicas most likely are too.
async fn address_toward_store(config: &Config) -> Result<IpAddr, StartError> {
    let Some(store) = &config.state else {
        return Ok(Ipv4Addr::LOCALHOST.into());
    };
    let find = async {
        let mut failure = std::io::ErrorKind::NotFound.into();
        for store in lookup_host((&*store.host.to_str(), store.port)).await? {
            match route_to(store).await {
                Ok(own) => return Ok(own),
                Err(error) => failure = error,
            }
        }
        Err::<_, std::io::Error>(failure)
    };
    let unknown = "cannot tell where other replicas reach this one; set `peers.listen`";
    find.await.map_err(start_error(unknown))
}

/// This host's address on the route to `target`. Connecting a UDP socket picks a route and sends
/// nothing.
async fn route_to(target: SocketAddr) -> std::io::Result<IpAddr> {
    let any = match target {
        SocketAddr::V4(_) => "0.0.0.0:0",
        SocketAddr::V6(_) => "[::]:0",
    };
    let socket = UdpSocket::bind(any).await?;
    socket.connect(target).await?;
    Ok(socket.local_addr()?.ip())
}
