//! The load generator: clients that each keep one request in flight on a connection of their own.

mod connection;

use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

pub use connection::{Connection, Sender};

use crate::check::{Checker, Expected, Template};
use crate::era::{EVENT_STREAM, Era};
use crate::rows::Row;
use crate::work::{self, Work};
use crate::{Result, backend};

/// Each client counts up from its own multiple of this, past `FIRST_ID`, so that no two
/// requests in flight share an id and all ids have one length.
const IDS_PER_CLIENT: u64 = 1_000_000_000;
const FIRST_ID: u64 = 1_000 * IDS_PER_CLIENT;

pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub enum Proxy {
    Gateway { bearer_token: Option<String> },
    Peer { bearer_token: Option<String> },
    Nginx,
}

/// A row's work, aimed at one proxy.
pub struct Load<'a> {
    pub row: &'a Row,
    pub proxy: Proxy,
    pub address: SocketAddr,
}

pub struct Clients(pub Vec<Client>);

impl Load<'_> {
    /// Clients that have shaken hands and had one answer, so that neither is measured.
    pub async fn connect(&self) -> Result<Clients> {
        let clients = (0..self.row.connections).map(|index| self.client(index));
        Ok(Clients(try_join_all(clients).await?))
    }

    async fn client(&self, index: usize) -> Result<Client> {
        let Row {
            work,
            client: era,
            servers,
            ..
        } = *self.row;
        let server = work::server_name(index % servers);
        let (path, prefix) = match self.proxy {
            Proxy::Gateway { .. } => ("/mcp".to_owned(), format!("{server}__")),
            Proxy::Peer { .. } => ("/".to_owned(), format!("{server}__")),
            Proxy::Nginx => (backend::http::path(era, &server), String::new()),
        };
        let mut connection = Connection::open(self.address, &path).await?;
        if let Proxy::Gateway {
            bearer_token: Some(token),
        }
        | Proxy::Peer {
            bearer_token: Some(token),
        } = &self.proxy
        {
            connection.bear(token)?;
        }
        Client::new(
            connection,
            index,
            era,
            work,
            server,
            &prefix,
            self.expected(),
        )
        .await
    }

    fn expected(&self) -> Expected {
        match (&self.proxy, self.row.work) {
            (Proxy::Gateway { .. } | Proxy::Peer { .. }, Work::ListTools) => {
                Expected::MergedTools(self.row.servers)
            }
            (_, work) => Expected::Result(work),
        }
    }
}

impl Clients {
    /// Returns the number of answers, all of them right, once no request is in flight.
    pub async fn run_until(&mut self, end: Instant) -> Result<u64> {
        let runs = self.0.iter_mut().map(|client| client.run_until(end));
        Ok(try_join_all(runs).await?.into_iter().sum())
    }
}

pub fn first_id(client: usize) -> Result<u64> {
    Ok(FIRST_ID + IDS_PER_CLIENT * u64::try_from(client)?)
}

/// The request that opens a legacy session.
pub fn initialize(capabilities: Value) -> String {
    let params = json!({
        "protocolVersion": Era::Legacy.revision(),
        "capabilities": capabilities,
        "clientInfo": { "name": "load", "version": "1" },
    });
    json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }).to_string()
}

/// The `_meta` of a modern request.
pub fn meta(capabilities: Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": Era::Modern.revision(),
        "io.modelcontextprotocol/clientInfo": { "name": "load", "version": "1" },
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    })
}

/// The id is also the tag that the server repeats.
pub fn request(work: Work, era: Era, target: &str, id: u64) -> String {
    envelope(work.method(), work.params(target, id), era, id)
}

pub fn envelope(method: &str, mut params: String, era: Era, id: u64) -> String {
    if era == Era::Modern {
        let meta = meta(json!({}));
        let comma = if params.is_empty() { "" } else { "," };
        params = format!(r#"{params}{comma}"_meta":{meta}"#);
    }
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#)
}

pub struct Client {
    pub connection: Connection,
    id: u64,
    request: Template,
    checker: Checker,
}

impl Client {
    /// It has shaken hands and had one answer. `prefix` is what the proxy puts before names.
    pub async fn new(
        mut connection: Connection,
        index: usize,
        era: Era,
        work: Work,
        server: String,
        prefix: &str,
        expected: Expected,
    ) -> Result<Self> {
        let target = work.target(&server, prefix);
        match era {
            Era::Legacy => connection.initialize().await?,
            Era::Modern => connection.announce(work.method(), target.as_deref())?,
        }
        let id = first_id(index)?;
        let request = request(work, era, &target.unwrap_or_default(), id);
        let mut client = Self {
            connection,
            id,
            request: Template::new(request.into_bytes(), id),
            checker: Checker::new(expected, era, server),
        };
        client.ask().await?;
        Ok(client)
    }

    async fn run_until(&mut self, end: Instant) -> Result<u64> {
        let mut answers = 0;
        loop {
            self.ask().await?;
            answers += 1;
            if Instant::now() >= end {
                return Ok(answers);
            }
        }
    }

    pub async fn ask_in_new_session(&mut self) -> Result<()> {
        self.connection.initialize().await?;
        self.ask().await
    }

    pub async fn ask(&mut self) -> Result<()> {
        self.id += 1;
        let request = Bytes::copy_from_slice(self.request.with_id(self.id));
        let (headers, body) = self.connection.post(request, StatusCode::OK).await?;
        let is_stream = headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()));
        self.checker.check(self.id, is_stream, &body)
    }
}
