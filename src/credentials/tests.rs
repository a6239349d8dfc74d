//! Tests of where a server can direct the gateway's OAuth requests. A stub resolves names, and
//! nothing connects beyond loopback.

use std::future::ready;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::source::TokenSource;
use super::store::{StoredCredential, UpstreamGrant};
use super::*;
use crate::config::{self, Sources};
use crate::oauth::{ClientAuth, IssuerMetadata, OauthClient};
use crate::state::{Sealer, Store};

const PUBLIC_SERVER: &str = "https://public.invalid/mcp";

/// A service on loopback, which counts its connections and answers each in plain HTTP.
struct PrivateService {
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl PrivateService {
    async fn start() -> PrivateService {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let connections = Arc::new(AtomicUsize::new(0));
        let counter = connections.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                counter.fetch_add(1, Ordering::Relaxed);
                let _ = socket.read(&mut [0; 4096]).await;
                let _ = socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
            }
        });
        PrivateService { port, connections }
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

fn source(folder: &tempfile::TempDir, server: &str, oauth: Value) -> TokenSource {
    let file = folder.path().join("config.json");
    let entry = json!({"url": server, "auth": {"oauth": oauth}});
    std::fs::write(
        &file,
        json!({"dataDir": folder.path(), "mcpServers": {"s": entry}}).to_string(),
    )
    .unwrap();
    let sources = Sources {
        files: vec![file],
        ..Sources::default()
    };
    let config = config::load(&sources).unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
    let store = Store::open(&folder.path().join("state.db")).unwrap();
    let vault = Vault::new(store, Sealer::new(&["one".into()]).unwrap());
    let shared = Credentials::new(vault, Arc::default(), TaskTracker::new());
    *shared.base.write() = Some("http://127.0.0.1:1".into());
    let mut source = TokenSource::new(&config.servers[0], shared);
    if let Some(guard) = source.resource.http.guard.as_mut() {
        guard.resolve = |name| {
            let address = if name == "public.invalid" {
                [11, 0, 0, 1]
            } else {
                [127, 0, 0, 1]
            };
            ready(vec![IpAddr::from(address)]).boxed()
        };
    }
    source
}

/// Makes each kind of request that a server can point at `target`. Gives the errors.
async fn request_errors(server: &str, oauth: Value, target: &str) -> [String; 5] {
    let folder = tempfile::tempdir().unwrap();
    let source = source(&folder, server, oauth);
    *source.resource.challenge.lock() = Some(Challenge {
        resource_metadata: Some(target.into()),
        ..Challenge::default()
    });
    let metadata = IssuerMetadata {
        issuer: "https://public.invalid".into(),
        registration_endpoint: Some(target.into()),
        token_endpoint: Some(target.into()),
        revocation_endpoint: Some(target.into()),
        ..IssuerMetadata::default()
    };
    let grant = UpstreamGrant {
        metadata: metadata.clone(),
        registration: Default::default(),
        resource: server.into(),
        scopes: Vec::new(),
        refresh_token: Some("refresh".into()),
    };
    let stored = StoredCredential::new("access".into(), None, Some(grant));
    source.store.set("author", Some(&stored)).await.unwrap();
    let client = OauthClient {
        id: "gateway".into(),
        authentication: ClientAuth::None,
    };
    let refreshed = source.refresh("author", &stored.id, "access").await;
    [
        source.resource.discover().await.err(),
        IssuerMetadata::discover(&source.resource.http, target)
            .await
            .err(),
        source.register(&metadata, "").await.err(),
        refreshed.err().map(|error| format!("{error:?}")),
        client
            .revoke(&source.resource.http, &metadata, "refresh")
            .await
            .err(),
    ]
    .map(Option::unwrap)
}

#[tokio::test]
async fn a_public_server_leads_no_request_to_a_private_address() {
    let internal = PrivateService::start().await;
    for target in [
        internal.url(),
        format!("https://localhost:{}", internal.port),
    ] {
        let errors = request_errors(PUBLIC_SERVER, json!({}), &target).await;
        assert_eq!(internal.connections(), 0);
        for error in errors {
            assert!(error.contains("`privateHosts`"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_private_address_that_the_operator_names_is_reached() {
    let internal = PrivateService::start().await;
    for oauth in [
        json!({"issuer": internal.url()}),
        json!({"privateHosts": ["127.0.0.1"]}),
    ] {
        let before = internal.connections();
        let errors = request_errors(PUBLIC_SERVER, oauth, &internal.url()).await;
        assert_eq!(internal.connections() - before, errors.len());
    }
}

#[tokio::test]
async fn a_name_that_resolves_to_a_private_address_counts_only_if_the_server_answers_there() {
    // The service has no certificate for the name, so it is the server only over plain HTTP.
    for (scheme, connections) in [("https", 0), ("http", 5)] {
        let (server, internal) = (PrivateService::start().await, PrivateService::start().await);
        let url = format!("{scheme}://private.invalid:{}/mcp", server.port);
        request_errors(&url, json!({}), &internal.url()).await;
        assert_eq!(internal.connections(), connections, "{scheme}");
    }
}
