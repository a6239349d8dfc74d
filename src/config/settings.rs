//! Reads the top level of the configuration. Each module below reads and checks one section.

pub mod auth;
mod exposure;
mod hooks;
pub mod include;
mod limits;
mod open_issuers;
mod output;
mod patterns;
mod peers;
mod rules;
pub mod server;
pub mod server_policy;
mod state;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use secrecy::SecretString;

use self::server_policy::ServerPolicy;
use super::diagnostic::Location;
use super::model::{AuditConfig, AuditSink, Config, Sources, TlsConfig};
use super::parse::values::{count, name, size};
use super::parse::{ConfigReader, ConfigSection, Field, Shape, address, keys};

keys! {
    pub mod key {
        /// An IP address (or `localhost`) and a port; port 0 takes a free one. Beyond loopback it
        /// needs `auth`. `--listen` replaces it.
        LISTEN = "listen": Text = "127.0.0.1:8787";
        /// The URL that clients use, by default from `listen`. Its host is allowed.
        PUBLIC_URL = "publicUrl": Text;
        /// Further `Host` names, each with or without a port; no wildcards.
        ALLOWED_HOSTS = "allowedHosts": List(&Text);
        /// Browser origins that may call, such as `https://app.example.com`.
        ALLOWED_ORIGINS = "allowedOrigins": List(&Text);
        /// Serves HTTPS.
        TLS = "tls": Section(&[tls_key::ALL]);
        /// The listener for `/metrics`, `/healthz`, `/readyz`, the [admin API](admin-api.md) and
        /// the [dashboard](dashboard.md).
        ADMIN = "admin": Section(&[admin_key::ALL]);
        /// Writes a line for each call.
        AUDIT = "audit": Nullable(&Section(&[audit_key::ALL]));
        /// The folder for state, spilled output and users' folders. By default it is `trunkline` in
        /// the platform's state folder (`~/.local/state` on Linux).
        DATA_DIR = "dataDir": Text;
        /// The [Redis or Valkey](redis.md) that replicas share, as
        /// `redis://user:password@host:6379/0` or a map. It needs `secret`. By default, state is in
        /// SQLite in `dataDir`.
        STATE = "state": AnyOf(&[Text, Section(&[state::key::ALL])]);
        /// How [replicas reach each other](replicas.md#between-replicas). It needs `state`.
        PEERS = "peers": Section(&[peers::key::ALL]);
        /// Seals sessions and credentials; at least 32 characters. By default one is generated in
        /// `dataDir`. To [rotate it](maintenance.md#rotating-the-secret), give a list, newest
        /// first.
        SECRET = "secret": OneOrMore(&Text);
        /// A longer exposed name is shortened and gets a hash. At least 16.
        MAX_NAME_LENGTH = "maxNameLength": Count = 55;
        /// What calls may hold together; past it they are [shed](survival.md#overload). At least 32
        /// MiB.
        MEMORY_BUDGET = "memoryBudget": Size = "512MiB";
        /// The caps on results, and where larger ones are kept.
        OUTPUT = "output": Section(&[output::key::ALL]);
        /// The [servers](#servers), by name.
        MCP_SERVERS = "mcpServers": Nullable(&Named(&server::SHAPE));
        /// How [users](#users) sign in. With `none`, everyone is the one user `local`.
        AUTH = "auth": AnyOf(&[Word("none"), Variable, Section(&[auth::key::ALL])]);
        /// Who may [list and call what](#policy-and-profiles).
        POLICY = "policy": Section(&[rules::key::ALL]);
        /// Subsets of the tools, each served at `/mcp/<name>`.
        PROFILES = "profiles": Named(&Section(&[rules::profile_key::ALL]));
        /// [Clients' files](policy.md#other-clients-servers) whose servers are served too, each as
        /// a path or a map.
        INCLUDE = "include": List(&AnyOf(&[Text, Section(&[include::key::ALL])]));
        /// [Which servers may start](policy.md#which-servers-may-start) at all.
        SERVER_POLICY = "serverPolicy": Section(&[server_policy::key::ALL]);
    }

    mod tls_key {
        /// The PEM file of the certificate chain.
        CERT = "cert": Text, required;
        /// The PEM file of the certificate's key.
        KEY = "key": Text, required;
    }

    mod admin_key {
        /// An IP address and a port.
        LISTEN = "listen": Text = "127.0.0.1:9787";
        /// Where browsers reach the dashboard behind a proxy, by default from `admin.listen`.
        PUBLIC_URL = "publicUrl": Text;
        /// The groups whose users may use the admin API and the dashboard. It needs `auth`.
        GROUPS = "groups": OneOrMore(&Text);
    }

    mod audit_key {
        /// `stdout` or the path of a file.
        TO = "to": Text = "stdout";
        /// Whether audit lines carry the arguments of calls.
        ARGUMENTS = "arguments": Flag = false;
    }
}

/// The top level of a file.
pub const ROOT: Shape = Shape::Nullable(&Shape::Ignoring(&["x-.*"], &Shape::Section(&[key::ALL])));

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8787);

/// The least `maxNameLength`. A shortened name ends in a hash, and needs room for something before
/// it.
const MIN_NAME_LENGTH: u32 = 16;

const MIN_SECRET_LENGTH: usize = 32;

/// The least `memoryBudget`. With less, the largest result that stays in memory might never fit.
const MIN_MEMORY_BUDGET: u64 = 32 << 20;

/// Reads the whole configuration. It is only usable if `reader` has no diagnostics afterwards.
pub fn read(reader: &ConfigReader, sources: &Sources) -> Config {
    let mut top = ConfigSection::top_level(reader);
    // Room for YAML anchors, as in Compose files.
    top.skip(|key| key.starts_with("x-"));

    let mut auth_layers = top.layers(key::AUTH);
    let auth = auth_layers.pop();
    for replaced in auth_layers {
        if let Some(last) = auth.filter(|last| last.as_written().is_some())
            && replaced.as_written().is_none()
        {
            last.report_key("a later file cannot switch off an earlier file's `auth`");
        }
        auth::read(replaced.inactive());
    }
    let listen = listen(reader, top.get(key::LISTEN), sources, auth.is_some());
    let mut entries = top.named(key::MCP_SERVERS);
    top.all_items(key::INCLUDE, include::read);
    include::add_entries(reader, &mut entries);
    let server_policy = ServerPolicy::read(top.section(key::SERVER_POLICY));
    let mut servers = server::read_all(reader, &entries, &server_policy, &sources.only);
    let mut tool_filters = Vec::new();
    for ((entry, _), server) in entries.iter().zip(&mut servers) {
        tool_filters.extend(include::restrict(*entry, server));
    }
    let max_name_length = top.read(key::MAX_NAME_LENGTH, count(MIN_NAME_LENGTH));
    let memory_budget = top.read(key::MEMORY_BUDGET, size(MIN_MEMORY_BUDGET));
    let secrets = top.one_or_more(key::SECRET, secret);
    let (auth_field, auth) = (auth, auth.and_then(auth::read));
    let mut admin = top.section(key::ADMIN);
    let admin_groups = admin.get(admin_key::GROUPS).filter(|list| !list.is_empty());
    let admin_groups = admin_groups.map(|list| auth::principals(list, auth.is_some(), name));
    let has_state = top.get(key::STATE).is_some();
    let peers = peers::read(top.section(key::PEERS), has_state);
    let mut policy = top.section(key::POLICY);
    let hooks = policy.all_items(rules::key::HOOKS, |entry| hooks::read(entry, &servers));
    let mut config = Config {
        listen,
        public_url: top.parse(key::PUBLIC_URL, address::public_url),
        allowed_hosts: top.list(key::ALLOWED_HOSTS, |field| field.parse(address::host)),
        allowed_origins: top.list(key::ALLOWED_ORIGINS, |field| field.parse(address::origin)),
        tls: top.read(key::TLS, tls),
        admin_public_url: admin.parse(admin_key::PUBLIC_URL, address::public_url),
        admin_listen: admin_listen(admin, listen),
        admin_groups: admin_groups.unwrap_or_default(),
        data_dir: data_dir(reader, top.get(key::DATA_DIR)).unwrap_or_default(),
        state: top.read(key::STATE, |field| state::read(field, secrets.is_some())),
        peers,
        secrets: secrets.unwrap_or_default(),
        max_name_length: max_name_length.unwrap_or(55),
        memory_budget: memory_budget.unwrap_or(crate::overload::DEFAULT_MEMORY_BUDGET),
        profiles: rules::profiles(top.named(key::PROFILES), &servers),
        hooks: hooks.concat(),
        limits: policy.all_items(rules::key::LIMITS, |entry| {
            limits::read(entry, &servers, auth.as_ref())
        }),
        policy: rules::policy(policy, &servers, auth.as_ref()),
        auth,
        audit: audit(top.layers(key::AUDIT)),
        output: output::read(top.section(key::OUTPUT)),
        servers,
        server_policy: server_policy.as_written(),
        sensitive: Vec::new(),
        private_paths: Vec::new(),
    };
    top.finish();
    config.policy.rules.extend(tool_filters);
    let private = exposure::private_paths(reader, &entries, &config);
    config.private_paths = private.iter().map(|(path, _)| path.clone()).collect();
    server::sandbox::complete(&entries, &mut config);
    if let Some(auth) = auth_field.filter(|_| config.auth.is_some()) {
        auth::login::check_address(auth, &config);
        open_issuers::check(auth, &config);
        exposure::check(&private, &entries, &config);
    }
    config
}

/// The address to listen on: that of `--listen`, of the files, or the default.
pub fn listen(
    reader: &ConfigReader,
    field: Option<Field>,
    sources: &Sources,
    has_auth: bool,
) -> SocketAddr {
    let chosen = match &sources.listen {
        Some(text) => {
            let location = Location::Named("--listen");
            let address = address::socket(text).map_err(|cause| reader.report(location, cause));
            address.ok().zip(Some(location))
        }
        None => field.and_then(|field| Some((field.parse(address::socket)?, field.node.location))),
    };
    let Some((address, location)) = chosen else {
        return DEFAULT_LISTEN;
    };
    if !address.ip().to_canonical().is_loopback() && !has_auth && reader.all_files_parsed() {
        let cause = "listening beyond loopback needs `auth`; \
                     to let in everyone who can reach this address, set `auth: none`";
        reader.report(location, cause);
    }
    address
}

fn admin_listen(mut admin: ConfigSection, main: SocketAddr) -> Option<SocketAddr> {
    let field = admin.get(admin_key::LISTEN);
    admin.finish();
    field?.parse(|text| match address::socket(text)? {
        address if address == main && address.port() != 0 => {
            Err("of `admin` must differ from the gateway's own address")
        }
        address => Ok(address),
    })
}

fn tls(field: Field) -> Option<TlsConfig> {
    let mut section = ConfigSection::of(field)?;
    let cert = section.read(tls_key::CERT, Field::existing_file);
    let key = section.read(tls_key::KEY, Field::existing_file);
    section.finish_with(field, "`tls`");
    cert.zip(key).map(|(cert, key)| TlsConfig { cert, key })
}

fn audit(layers: Vec<Field>) -> Option<AuditConfig> {
    let is_wanted = !layers.is_empty();
    let mut section = ConfigSection::new(layers);
    let to = section.read(audit_key::TO, |field| match &*field.text()? {
        "stdout" => Some(AuditSink::Stdout),
        path => field.resolve(path).map(AuditSink::File),
    });
    let arguments = section.flag(audit_key::ARGUMENTS);
    section.finish();
    let to = to.unwrap_or(AuditSink::Stdout);
    is_wanted.then_some(AuditConfig { to, arguments })
}

fn data_dir(reader: &ConfigReader, field: Option<Field>) -> Option<PathBuf> {
    if let Some(field) = field {
        return field.path();
    }
    let folder = default_data_dir();
    if folder.is_none() {
        let cause = "must be set, since this user has no home folder";
        reader.report(Location::Named("dataDir"), cause);
    }
    folder
}

/// The data folder when `dataDir` is not set, or `None` for a user with no home folder.
pub fn default_data_dir() -> Option<PathBuf> {
    let state = dirs::state_dir().or_else(dirs::data_local_dir)?;
    Some(state.join("trunkline"))
}

fn secret(field: Field) -> Option<SecretString> {
    let secret = field.text()?;
    if secret.len() < MIN_SECRET_LENGTH {
        return field.reject(format!(
            "must have at least {MIN_SECRET_LENGTH} characters; `openssl rand -hex 32` makes one"
        ));
    }
    field.reader.sensitive().add(&secret);
    Some(secret.into())
}
