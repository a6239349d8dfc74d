//! `serve`: runs the gateway on the main listener and the admin listener.

use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::TaskTracker;

use super::replica::Replica;
use super::{App, ConfigFiles, RunMode, Signals, StartError, admin_runtime, replica, start_error};
use crate::account::{Account, Site};
use crate::admin::{Admin, AdminSettings, Published};
use crate::config::{AuditSink, Config};
use crate::http_server::tls::{self, scheme};
use crate::http_server::{GracefulShutdown, HostGuard, listen};
use crate::inbound::Edge;
use crate::inbound::http::{GatewayResource, HttpService};

const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9787);
const BACKLOG: u32 = 4096;

pub async fn serve(config: Config, files: ConfigFiles) -> Result<(), StartError> {
    let mut signals = Signals::new()?;

    let tls = OptionFuture::from(config.tls.as_ref().map(tls::acceptor)).await;
    let tls = tls.transpose().map_err(start_error("cannot serve TLS"))?;
    let (main, address) = bind(config.listen)?;
    let admin = match bind(config.admin_listen.unwrap_or(DEFAULT_ADMIN)) {
        // A second gateway on one machine should not fail over a port that nobody asked for.
        Err(error) if config.admin_listen.is_none() => {
            let cause = error.to_string();
            tracing::warn!(
                cause,
                "metrics and health are not served; set `admin.listen`"
            );
            None
        }
        bound => Some(bound?),
    };
    let mut app = App::start(config, RunMode::Listener).await?;
    let gateway = app.edge.gateway.clone();
    let config = &gateway.config;
    let unusable = || start_error(super::services::unusable_data_dir(config));

    let admin_address = admin.as_ref().map(|(_, address)| *address);
    let admin_tls = (tls.clone()).filter(|_| admin_address.is_some_and(is_beyond_loopback));
    let admin_url = admin_address.map(|address| base_url(admin_tls.is_some(), address));
    let settings = admin_address.map(|bound| admin_settings(config, bound, address));
    let dial_url = settings.as_ref().map(|settings| settings.url.clone());
    let api = settings.map(|settings| Admin::start(gateway.clone(), settings, app.running.clone()));
    let api = api.transpose().map_err(unusable())?;
    if let Some(api) = &api {
        api.lease_token();
    }
    let published = dial_url.map(|url| Published::address(&config.data_dir, url));
    let _published = published.transpose().map_err(unusable())?;
    let _data_dir = Published::data_dir(files.sources(), &config.data_dir).inspect_err(|error| {
        tracing::warn!(
            cause = error.to_string(),
            "commands will not find this gateway while its files cannot be parsed; \
             set XDG_STATE_HOME to a folder that it can write"
        );
    });

    let running = app.running.clone();
    let first = http_service(&app.edge, address, &running, &api);
    let http_services = Arc::new(ArcSwap::new(first));
    app.replica = Replica::join(&gateway, &running, http_services.clone()).await?;
    announce(config, address, admin_url, api.as_deref());

    let current = http_services.clone();
    let serve = move |request| current.load_full().serve(request);
    let linger = app.replica.as_ref().map(|_| replica::LINGER);
    let shutdown = GracefulShutdown {
        draining: gateway.draining.clone(),
        linger: linger.unwrap_or_default(),
        running: running.clone(),
    };
    running.spawn(listen(main, tls, serve, shutdown));
    let admin = (admin.zip(api.clone())).map(|((listener, _), api)| (listener, admin_tls, api));
    admin_runtime::start(admin).map_err(start_error("cannot start a thread"))?;
    drop(gateway);
    let mut install = |edge: &Arc<Edge>| {
        replica::rotate_keys(edge);
        http_services.store(http_service(edge, address, &running, &api));
        if let Some(api) = &api {
            api.install(edge.gateway.clone());
        }
    };
    app.run(Some(files), &mut signals, pending(), &mut install)
        .await;
    app.shut_down(&mut signals).await;
    Ok(())
}

fn admin_settings(config: &Config, address: SocketAddr, main: SocketAddr) -> AdminSettings {
    let url = if config.tls.is_some() && is_beyond_loopback(address) {
        // A certificate names the public host, not the address.
        let host = config.public_url.as_ref().and_then(|url| url.host_str());
        format!("https://{}:{}", host.unwrap_or("localhost"), address.port())
    } else {
        base_url(false, address)
    };
    AdminSettings {
        address,
        url,
        main_url: base_url(config.tls.is_some(), main),
    }
}

/// Builds the main listener's handler for one configuration.
fn http_service(
    edge: &Arc<Edge>,
    address: SocketAddr,
    running: &TaskTracker,
    admin: &Option<Arc<Admin>>,
) -> Arc<HttpService> {
    let (gateway, config) = (&edge.gateway, &edge.gateway.config);
    let mut resource = GatewayResource::new(config);
    let site = Site::new(match resource.public_base() {
        Some(base) => base.to_owned(),
        None => base_url(config.tls.is_some(), address),
    });
    if let Some(auth) = &config.auth
        && auth.login.is_some()
    {
        resource.add_own_issuer(site.clone());
    }
    *gateway.shared.credentials.base.write() = Some(site.url(""));
    let mut account = Account::new(gateway.clone(), gateway.authenticator.clone(), site);
    account.dashboard = admin.clone().map(Admin::dashboard_link);
    HttpService::new(
        edge.clone(),
        HostGuard::new(config, address),
        resource,
        account,
        gateway.authenticator.clone(),
        running.clone(),
    )
}

pub(super) fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bind = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        io::Result::Ok((socket.listen(BACKLOG)?, bound))
    };
    bind().map_err(start_error(format!("cannot listen on {address}")))
}

/// Whether the admin listener at this address may use TLS. On loopback it stays plain, since a
/// certificate seldom names that address.
fn is_beyond_loopback(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}

fn base_url(has_tls: bool, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", scheme(has_tls))
}

/// Logs the addresses, and prints how to connect unless stdout is the audit's.
fn announce(config: &Config, address: SocketAddr, admin: Option<String>, api: Option<&Admin>) {
    let url = base_url(config.tls.is_some(), address) + "/mcp";
    tracing::info!(url, admin, "listening");
    if (config.audit.as_ref()).is_some_and(|audit| audit.to == AuditSink::Stdout) {
        return;
    }

    let url = GatewayResource::new(config)
        .public_base()
        .map_or(url, |base| format!("{base}/mcp"));
    let credential = match &config.auth {
        Some(auth) if !auth.keys.is_empty() && auth.login.is_none() => {
            " --header \"Authorization: Bearer $TRUNKLINE_KEY\""
        }
        _ => "",
    };
    let _ = writeln!(
        io::stdout(),
        "Point a client at {url}, for example with:\n\n  claude mcp add --transport http gw {url}{credential}\n"
    );
    // The link signs its reader in, and anything but a terminal may be a log.
    if let Some(api) = api.filter(|_| io::stdout().is_terminal()) {
        let _ = writeln!(
            io::stdout(),
            "The dashboard is at this link, which signs you in once. `trunkline dashboard` prints another.\n\n  {}\n",
            api.operator_link()
        );
    }
}
