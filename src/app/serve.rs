//! The gateway on its two listeners.

use std::future::ready;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{App, Signals, StartError, because};
use crate::admin;
use crate::config::Config;
use crate::identity::Keys;
use crate::inbound::http::{Front, Guard, listen};

const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9787);
const BACKLOG: u32 = 4096;
/// Each stream takes a descriptor, and the usual soft limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;

pub async fn serve(config: Config) -> Result<(), StartError> {
    let mut signals = Signals::new()?;
    raise_descriptor_limit();
    let (main, address) = bind(config.listen)?;
    let admin = match bind(config.admin_listen.unwrap_or(DEFAULT_ADMIN)) {
        // A second gateway on one machine should not fail over a port that nobody asked for.
        Err(error) if config.admin_listen.is_none() => {
            tracing::warn!(
                cause = error.to_string(),
                "metrics and health are not served; set `admin.listen`"
            );
            None
        }
        bound => Some(bound?),
    };
    let app = App::start(&config, true).await?;
    let gateway = app.edge.gateway.clone();
    announce(
        &config,
        address,
        admin.as_ref().map(|(_, address)| *address),
    );

    let front = Front::new(
        app.edge.clone(),
        Guard::new(&config, address),
        config.auth.as_ref().map(Keys::new),
        app.running.clone(),
    );
    let serve = move |request| front.clone().serve(request);
    app.running.spawn(listen(
        main,
        serve,
        gateway.draining.clone(),
        app.running.clone(),
    ));
    if let Some((admin, _)) = admin {
        let serve = move |request: http::Request<_>| {
            ready(admin::serve(
                &gateway,
                request.method(),
                request.uri().path(),
            ))
        };
        // It answers to the very end, so that draining shows as unready rather than dead.
        tokio::spawn(listen(
            admin,
            serve,
            CancellationToken::new(),
            TaskTracker::new(),
        ));
    }
    signals.next().await;
    app.shut_down(&mut signals).await;
    Ok(())
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        io::Result::Ok((socket.listen(BACKLOG)?, bound))
    };
    bind().map_err(because(format!("cannot listen on {address}")))
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted) {
        // Where this is refused, running out is reported when it happens.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                ..limit
            },
        );
    }
}

fn announce(config: &Config, mut address: SocketAddr, admin: Option<SocketAddr>) {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let url = format!("http://{address}/mcp");
    tracing::info!(
        url,
        admin = admin.map(|admin| format!("http://{admin}")),
        "listening"
    );

    let public = config.public_url.as_ref().map(|public| {
        public
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/mcp")
    });
    let url = public.map_or(url, |public| format!("{public}/mcp"));
    let credential = if config.auth.is_some() {
        " --header \"Authorization: Bearer $TRUNKLINE_KEY\""
    } else {
        ""
    };
    let _ = writeln!(
        io::stdout(),
        "Point a client at {url}, for example with:\n\n  claude mcp add --transport http gw {url}{credential}\n"
    );
}
