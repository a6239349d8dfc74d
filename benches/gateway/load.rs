//! The load generator: clients that each keep one request in flight on a connection of their own.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::check::{Checker, Expected, Template, excerpt};
use crate::era::{EVENT_STREAM, Era, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER};
use crate::rows::Row;
use crate::work::{self, Work};
use crate::{Result, backend};

/// Each client counts up from its own multiple of this, past `FIRST_ID`, so that no two
/// requests in flight share an id and all ids have one length.
const IDS_PER_CLIENT: u64 = 1_000_000_000;
const FIRST_ID: u64 = 1_000 * IDS_PER_CLIENT;

/// Every spill stays on disk until its row ends, so a round of them is cut short.
const SPILLS_PER_CLIENT: u64 = 8;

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
        let target = work.target(&server, &prefix);
        match era {
            Era::Legacy => connection.initialize().await?,
            Era::Modern => connection.announce(work.method(), target.as_deref())?,
        }
        let id = FIRST_ID + IDS_PER_CLIENT * u64::try_from(index)?;
        let request = request(work, era, &target.unwrap_or_default(), id);
        let expected = self.expected();
        let mut client = Client {
            connection,
            id,
            request: Template::new(request.into_bytes(), id),
            checker: Checker::new(expected, era, server),
            most_answers: match expected {
                Expected::Spill => SPILLS_PER_CLIENT,
                _ => IDS_PER_CLIENT,
            },
        };
        client.ask().await?;
        Ok(client)
    }

    fn expected(&self) -> Expected {
        match (&self.proxy, self.row.work) {
            (Proxy::Gateway { .. }, _) if self.row.spills => Expected::Spill,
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

/// The id is also the tag that the server repeats.
fn request(work: Work, era: Era, target: &str, id: u64) -> String {
    envelope(work.method(), work.params(target, id), era, id)
}

pub fn envelope(method: &str, mut params: String, era: Era, id: u64) -> String {
    if era == Era::Modern {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": era.revision(),
            "io.modelcontextprotocol/clientInfo": { "name": "load", "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let comma = if params.is_empty() { "" } else { "," };
        params = format!(r#"{params}{comma}"_meta":{meta}"#);
    }
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#)
}

pub struct Client {
    connection: Connection,
    id: u64,
    request: Template,
    checker: Checker,
    most_answers: u64,
}

impl Client {
    async fn run_until(&mut self, end: Instant) -> Result<u64> {
        let mut answers = 0;
        loop {
            self.ask().await?;
            answers += 1;
            if answers == self.most_answers || Instant::now() >= end {
                return Ok(answers);
            }
        }
    }

    pub async fn ask_in_new_session(&mut self) -> Result<()> {
        self.connection.initialize().await?;
        self.ask().await
    }

    async fn ask(&mut self) -> Result<()> {
        self.id += 1;
        let request = Bytes::copy_from_slice(self.request.with_id(self.id));
        let (headers, body) = self.connection.post(request, StatusCode::OK).await?;
        let is_stream = headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()));
        self.checker.check(self.id, is_stream, &body)
    }
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    path: Uri,
    headers: HeaderMap,
}

impl Connection {
    pub async fn open(address: SocketAddr, path: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        let headers = HeaderMap::from_iter([
            (HOST, address.to_string().try_into()?),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (
                ACCEPT,
                HeaderValue::from_static("application/json, text/event-stream"),
            ),
        ]);
        Ok(Self {
            sender,
            path: path.parse()?,
            headers,
        })
    }

    pub fn bear(&mut self, token: &str) -> Result<()> {
        self.headers
            .insert(AUTHORIZATION, format!("Bearer {token}").try_into()?);
        Ok(())
    }

    /// The answer to a modern `tools/list` with the id 1.
    pub async fn list_tools(&mut self) -> Result<Bytes> {
        self.headers.remove(NAME_HEADER);
        self.announce("tools/list", None)?;
        let request = envelope("tools/list", String::new(), Era::Modern, 1);
        Ok(self.post(request.into(), StatusCode::OK).await?.1)
    }

    /// One modern call, and its result.
    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        self.announce("tools/call", Some(tool))?;
        self.headers
            .insert(ACCEPT, HeaderValue::from_static("application/json"));
        let params = format!(r#""name":"{tool}","arguments":{arguments}"#);
        let request = envelope("tools/call", params, Era::Modern, 1);
        let (_, body) = self.post(request.into(), StatusCode::OK).await?;
        let result = serde_json::from_slice::<Value>(&body)?["result"].take();
        if !result.is_object() || result["isError"] == true {
            return Err(format!("wrong answer: {}", excerpt(&body)).into());
        }
        Ok(result)
    }

    /// Opens a legacy session.
    pub async fn initialize(&mut self) -> Result<()> {
        self.headers.remove(SESSION_HEADER);
        let revision = Era::Legacy.revision();
        let request = json!({
            "jsonrpc": "2.0",
            "id": 0,
            "method": "initialize",
            "params": {
                "protocolVersion": revision,
                "capabilities": {},
                "clientInfo": { "name": "load", "version": "1" },
            },
        });
        let (mut headers, body) = self
            .post(request.to_string().into(), StatusCode::OK)
            .await?;
        let session = headers.remove(SESSION_HEADER);
        let session = session.ok_or_else(|| format!("no session: {}", excerpt(&body)))?;
        self.headers.insert(SESSION_HEADER, session);
        self.headers.insert(VERSION_HEADER, revision.try_into()?);
        let initialized = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        self.post(initialized.into(), StatusCode::ACCEPTED).await?;
        Ok(())
    }

    /// Sets the headers that mirror a modern request's body.
    pub fn announce(&mut self, method: &str, target: Option<&str>) -> Result<()> {
        self.headers
            .insert(VERSION_HEADER, Era::Modern.revision().try_into()?);
        self.headers.insert(METHOD_HEADER, method.try_into()?);
        if let Some(target) = target {
            self.headers.insert(NAME_HEADER, target.try_into()?);
        }
        Ok(())
    }

    /// Returns with the response's head.
    pub async fn send(&mut self, method: Method, body: Bytes) -> Result<Response<Incoming>> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.path.clone();
        *request.headers_mut() = self.headers.clone();
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }

    async fn post(&mut self, body: Bytes, expected: StatusCode) -> Result<(HeaderMap, Bytes)> {
        let (head, body) = self.send(Method::POST, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.status != expected {
            return Err(format!("wrong answer: HTTP {}\n{}", head.status, excerpt(&body)).into());
        }
        Ok((head.headers, body))
    }
}
