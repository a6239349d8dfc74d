//! The backend over Streamable HTTP: one process, with a server at every `/<era>/<name>`.

pub mod questions;
pub mod tls;
pub mod traces;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{ARGUMENT, Message, Refusal, Server, growing};
use crate::era::{EVENT_STREAM, Era, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER};
use crate::process::{Cores, Process};
use crate::{Result, token, work};

type Reply = http::Result<Response<BoxBody<Bytes, Infallible>>>;

pub async fn start(cores: Cores, folder: &Path) -> Result<(Process, SocketAddr)> {
    start_as("backend", &[ARGUMENT], cores, folder).await
}

async fn start_as(
    name: &'static str,
    arguments: &[&str],
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    let program = std::env::current_exe()?;
    let mut process = Process::start(name, cores.load, &program, arguments, folder)?;
    let address = process
        .wait_until(|log| log.strip_suffix('\n')?.parse().ok())
        .await?;
    Ok((process, address))
}

/// The server's entry in the gateway's configuration.
pub fn entry(backend: SocketAddr, era: Era, server: &str) -> Value {
    json!({ "url": format!("http://{backend}{}", path(era, server)) })
}

pub fn path(era: Era, server: &str) -> String {
    format!("/{}/{server}", era.name())
}

pub(super) async fn serve() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    eprintln!("{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let socket = TokioIo::new(socket);
        tokio::spawn(http1::Builder::new().serve_connection(socket, service_fn(respond)));
    }
}

async fn respond(request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    if head.uri.path().strip_prefix('/') == Some(token::KEY_SET) {
        let keys = std::fs::read_to_string(token::KEY_SET);
        return plain(StatusCode::OK, keys.unwrap_or_default());
    }
    let body = body.collect().await.unwrap_or_default().to_bytes();
    if head.uri.path() == traces::PATH {
        return traces::respond(&head.method, &body);
    }
    let Some(server) = server_at(head.uri.path()) else {
        return plain(StatusCode::NOT_FOUND, String::new());
    };
    if head.method != Method::POST {
        return plain(StatusCode::METHOD_NOT_ALLOWED, String::new());
    }
    if server.name == questions::SERVER
        && let Some(reply) = questions::respond(server, &body)
    {
        return reply;
    }
    let message: Message = match serde_json::from_slice(&body) {
        Ok(message) => message,
        Err(error) => return refuse(&Refusal::new(-32700, &error.to_string()), None),
    };
    if let Err(refusal) = check_headers(server, &head.headers, &message) {
        return refuse(&refusal, Some(&message));
    }
    let Some(id) = message.id else {
        return plain(StatusCode::ACCEPTED, String::new());
    };
    match (server.answer(id, &message), server.era) {
        // mcp-proxy learns the revision from this header alone.
        (Ok(answer), Era::Legacy) if message.method == "initialize" => {
            let mut response = chunked(server, EVENT_STREAM, vec![event(&answer).into()])?;
            response
                .headers_mut()
                .insert(VERSION_HEADER, server.era.revision().try_into()?);
            Ok(response)
        }
        (Ok(answer), Era::Legacy) if message.is_giant() => {
            chunked(server, EVENT_STREAM, work::pieces(&event(&answer)))
        }
        (Ok(answer), Era::Modern) if message.is_giant() => {
            chunked(server, "application/json", work::pieces(&answer))
        }
        (Ok(answer), Era::Legacy)
            if server.name == growing::SERVER && message.method == "tools/call" =>
        {
            let events = [growing::grow(), &answer].map(|json| event(json).into());
            chunked(server, EVENT_STREAM, events.into())
        }
        (Ok(answer), Era::Legacy) => chunked(server, EVENT_STREAM, vec![event(&answer).into()]),
        (Ok(answer), Era::Modern) => plain(StatusCode::OK, answer),
        (Err(refusal), _) => refuse(&refusal, Some(&message)),
    }
}

fn server_at(path: &str) -> Option<Server<'_>> {
    let (era, name) = path.strip_prefix('/')?.split_once('/')?;
    Some(Server {
        era: Era::named(era)?,
        name,
    })
}

/// A legacy server's one session has the server's name for its id.
fn check_headers(
    server: Server,
    headers: &HeaderMap,
    message: &Message,
) -> std::result::Result<(), Refusal> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match server.era {
        _ if message.method == "initialize" => Ok(()),
        Era::Legacy if header(SESSION_HEADER) != Some(server.name) => {
            Err(Refusal::new(-32000, "No valid session ID provided"))
        }
        Era::Legacy if header(VERSION_HEADER) != Some(server.era.revision()) => {
            Err(Refusal::new(-32000, "Unsupported protocol version"))
        }
        Era::Modern
            if header(VERSION_HEADER) != Some(server.era.revision())
                || header(METHOD_HEADER) != Some(message.method)
                || header(NAME_HEADER) != message.params.name =>
        {
            Err(Refusal::new(-32020, "The headers do not match the body"))
        }
        _ => Ok(()),
    }
}

fn refuse(refusal: &Refusal, message: Option<&Message>) -> Reply {
    plain(
        refusal.status,
        refusal.to_json(message.and_then(|message| message.id)),
    )
}

fn plain(status: StatusCode, json: String) -> Reply {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(Full::from(json).boxed())
}

fn event(json: &str) -> String {
    ["event: message\ndata: ", json, "\n\n"].concat()
}

/// As a stream's length is not known when it starts.
fn chunked(server: Server, content_type: &'static str, pieces: Vec<Bytes>) -> Reply {
    let frames = pieces.into_iter().map(|piece| Ok(Frame::data(piece)));
    let mut response = Response::builder().header(CONTENT_TYPE, content_type);
    if server.era == Era::Legacy {
        response = response.header(SESSION_HEADER, server.name);
    }
    response.body(StreamBody::new(stream::iter(frames)).boxed())
}
