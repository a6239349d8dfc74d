//! One client's connection, with the headers that its requests carry.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{INITIALIZED, envelope, initialize};
use crate::Result;
use crate::check::excerpt;
use crate::era::{Era, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER};

pub enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub struct Connection {
    sender: Sender,
    path: Uri,
    pub headers: HeaderMap,
}

impl Connection {
    pub async fn open(address: SocketAddr, path: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Self::over(Sender::Http1(sender), address, path)
    }

    pub fn over(sender: Sender, address: SocketAddr, path: &str) -> Result<Self> {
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

    pub fn bearing(mut self, token: Option<&str>) -> Result<Self> {
        token.map_or(Ok(()), |token| self.bear(token))?;
        Ok(self)
    }

    /// The JSON at `path`, which stays the connection's path.
    pub async fn get(&mut self, path: &str) -> Result<Value> {
        self.path = path.parse()?;
        let (_, body) = self
            .exchange(Method::GET, Bytes::new(), StatusCode::OK)
            .await?;
        Ok(serde_json::from_slice(&body)?)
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
        self.initialize_with(json!({})).await
    }

    pub async fn initialize_with(&mut self, capabilities: Value) -> Result<()> {
        self.headers.remove(SESSION_HEADER);
        let revision = Era::Legacy.revision();

        let (mut headers, body) = self
            .post(initialize(capabilities).into(), StatusCode::OK)
            .await?;
        let session = headers.remove(SESSION_HEADER);
        let session = session.ok_or_else(|| format!("no session: {}", excerpt(&body)))?;
        self.headers.insert(SESSION_HEADER, session);
        self.headers.insert(VERSION_HEADER, revision.try_into()?);
        self.post(INITIALIZED.into(), StatusCode::ACCEPTED).await?;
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
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
        })
    }

    pub async fn post(&mut self, body: Bytes, expected: StatusCode) -> Result<(HeaderMap, Bytes)> {
        self.exchange(Method::POST, body, expected).await
    }

    async fn exchange(
        &mut self,
        method: Method,
        body: Bytes,
        expected: StatusCode,
    ) -> Result<(HeaderMap, Bytes)> {
        let (head, body) = self.send(method, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.status != expected {
            return Err(format!("wrong answer: HTTP {}\n{}", head.status, excerpt(&body)).into());
        }
        Ok((head.headers, body))
    }
}
