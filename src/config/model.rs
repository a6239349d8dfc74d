//! The settings after loading: checked, with defaults filled in, variables expanded and
//! paths made absolute.

mod diff;
mod revocation;
mod server_auth;
mod warnings;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use object_store::aws::AmazonS3ConfigKey;
use secrecy::{ExposeSecret, SecretString};
use strum::{EnumIter, EnumString, VariantNames};
use url::Url;

pub use self::server_auth::{
    ExchangeConfig, ExchangeMode, OauthConfig, ServerAuth, TokenPlacement, UserTokenConfig,
};
pub use crate::policy::{LimitConfig, RESERVED_NAME};
use crate::policy::{Pattern, Policy};
use crate::sandbox::SandboxConfig;
use crate::state::RedisAddress;

/// The placeholder for a user's own folder in a process's settings, until an instance starts. It
/// contains a NUL, which no argument or variable can, so no other text is mistaken for it.
pub const USER_DIR: &str = "\0userDir\0";

/// The files and flags by which the command line gives the configuration.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The `-c` files. A later one overrides the earlier ones; with none, every setting has its
    /// default.
    pub files: Vec<PathBuf>,
    /// `--listen`, which replaces the files' `listen`.
    pub listen: Option<String>,
    /// `--only`: unless it is empty, every other server is disabled.
    pub only: Vec<String>,
}

/// The whole configuration.
#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub public_url: Option<Url>,
    /// Lower-case host names, each with or without a port.
    pub allowed_hosts: Vec<String>,
    /// Origins as browsers serialise them: `https://app.example.com`.
    pub allowed_origins: Vec<String>,
    pub tls: Option<TlsConfig>,
    /// The address of the admin listener, or `None` for the default.
    pub admin_listen: Option<SocketAddr>,
    /// Where browsers reach the admin listener, if not at its own address.
    pub admin_public_url: Option<Url>,
    /// Users of these groups may use the admin API.
    pub admin_groups: Vec<String>,
    pub data_dir: PathBuf,
    /// The Redis that replicas share, or `None` when the store is SQLite in `data_dir`.
    pub state: Option<RedisAddress>,
    pub peers: Peers,
    /// The sealing secrets, newest first. Empty when the one generated in `data_dir` is used.
    pub secrets: Vec<SecretString>,
    pub max_name_length: usize,
    pub memory_budget: u64,
    /// The servers, in the order of the files.
    pub servers: Vec<ServerConfig>,
    /// The lists of `serverPolicy` as they are written. They serve only to detect a change.
    pub server_policy: Vec<Vec<String>>,
    pub profiles: Vec<Profile>,
    /// How users sign in, or `None` when every caller is the one user `local`.
    pub auth: Option<Auth>,
    pub policy: Policy,
    pub hooks: Vec<HookConfig>,
    pub limits: Vec<LimitConfig>,
    pub audit: Option<AuditConfig>,
    pub output: OutputConfig,
    /// Values that no log line or error may show, should a server echo them.
    pub sensitive: Vec<SecretString>,
    /// The gateway's own files and folders, which no sandbox grants.
    pub private_paths: Vec<PathBuf>,
}

/// Where a replica serves the others, and where they are told to find it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peers {
    pub listen: Option<SocketAddr>,
    pub advertise: Option<SocketAddr>,
}

/// One entry of `mcpServers`, or of an included file.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    pub transport: TransportConfig,
    pub auth: ServerAuth,
    pub protocol: ProtocolChoice,
    pub client_features: ClientFeatures,
    pub isolation: Isolation,
    pub idle_timeout: Duration,
    /// Without it, processes are bounded by the memory that is available.
    pub max_instances: Option<usize>,
    pub prefix: String,
    /// Pairs of an original name and the name that replaces it after the prefix.
    pub rename: Vec<(String, String)>,
    /// How long a request may go without progress, apart from the time that it waits for a person.
    pub timeout: Duration,
    /// How long a request may take in all.
    pub max_duration: Duration,
    pub startup_timeout: Duration,
    /// This server's own `output.maxBytes`.
    pub max_output_bytes: Option<u64>,
    /// This server's own `output.maxBinaryBytes`.
    pub max_binary_bytes: Option<u64>,
    pub disabled: bool,
    /// Whether it is `--only` that has disabled it.
    pub is_left_out: bool,
    /// Whether new and changed tools are held until they are approved.
    pub pin: bool,
    /// Why `serverPolicy` forbids the server, as a clause. Its transport may then be incomplete.
    pub blocked: Option<String>,
    /// Set if the server may only start once a person has approved its entry.
    pub approval: Option<EntryApproval>,
}

/// What a person approves of a server from an `include` without `trust`.
#[derive(Clone, Debug)]
pub struct EntryApproval {
    /// The hash of the entry as written and as expanded, with the files that it names.
    pub digest: [u8; 32],
    /// Lines that say what it would run, contact and read. They hold no secret.
    pub summary: String,
}

/// How a server is reached.
#[derive(Clone, Debug, PartialEq)]
pub enum TransportConfig {
    Process(ProcessConfig),
    Remote(RemoteConfig),
}

/// A server that runs as a child process and speaks stdio.
#[derive(Clone, Debug)]
pub struct ProcessConfig {
    pub command: String,
    /// The arguments. They may hold [`USER_DIR`], as may `env` values and `cwd`.
    pub args: Vec<String>,
    /// The variables of `envFile`, then those of `env`. Of two with one name, the later wins.
    pub env: Vec<(String, SecretString)>,
    /// Globs of further variable names to pass on.
    pub inherit_env: Vec<String>,
    pub cwd: PathBuf,
    /// Whether `cwd` is the entry's own, and not the folder of its file.
    pub is_cwd_set: bool,
    /// How it is confined, or `None` if it is not.
    pub sandbox: Option<SandboxConfig>,
}

impl ProcessConfig {
    pub fn uses_user_dir(&self) -> bool {
        let values = self.env.iter().map(|(_, value)| value.expose_secret());
        let texts = self.args.iter().map(String::as_str).chain(values);
        (texts.chain(self.cwd.to_str())).any(|text| text.contains(USER_DIR))
    }
}

/// A server that is reached by URL.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteConfig {
    /// The URL without its user name and password, which have become an `Authorization` header.
    pub url: Url,
    pub kind: RemoteKind,
    /// The headers of every request. Each value is marked sensitive.
    pub headers: HeaderMap,
    /// The certificates of `caFile`, trusted besides the system's.
    pub extra_roots: Vec<rustls::pki_types::CertificateDer<'static>>,
}

/// The transport of a remote server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteKind {
    /// An HTTP URL with no `type`: Streamable HTTP, or failing that HTTP+SSE.
    Detect,
    Http,
    Sse,
    WebSocket,
}

/// The protocol era to speak to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum ProtocolChoice {
    Auto,
    Modern,
    Legacy,
}

/// The kinds of input request that a server may send to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientFeatures {
    pub elicitation: bool,
    pub sampling: bool,
    pub roots: bool,
}

/// Who shares an instance of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Isolation {
    User,
    Session,
    Shared,
}

/// A subset of the servers and tools, served at its own endpoint.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: String,
    pub include: Vec<Pattern>,
    /// Whether it has `tools: search`, and so lists the search tools in place of the servers'
    /// tools.
    pub searches_tools: bool,
    pub resource_tools: bool,
    /// This profile's own `output.maxBytes`.
    pub max_output_bytes: Option<u64>,
    /// This profile's own `output.maxBinaryBytes`.
    pub max_binary_bytes: Option<u64>,
}

/// The ways in which users sign in.
#[derive(Clone, Debug)]
pub struct Auth {
    pub keys: Vec<ApiKey>,
    pub issuers: Vec<IssuerConfig>,
    pub login: Option<LoginConfig>,
}

impl Auth {
    /// Each issuer whose users are let in, once.
    pub fn issuer_names(&self) -> std::collections::BTreeSet<&str> {
        let provider = self.login.iter().map(|login| &login.provider);
        let issuers = provider.chain(&self.issuers);
        issuers.map(|known| &*known.issuer).collect()
    }
}

/// The OpenID provider at which people sign in, and the gateway's application there.
#[derive(Clone, Debug)]
pub struct LoginConfig {
    /// The provider. Its audience is the application, and its scopes are what the gateway asks for.
    pub provider: IssuerConfig,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    /// Further parameters of each authorization request.
    pub parameters: Vec<(String, String)>,
    /// Each of these claims must have one of its values.
    pub required_claims: Vec<(String, Vec<String>)>,
    pub asks_userinfo: bool,
    /// The hosts at private addresses from which clients' metadata documents may be fetched.
    pub private_client_hosts: Vec<String>,
    /// The lifetime of the access tokens that the gateway issues.
    pub token_lifetime: Duration,
    /// How long a replaced refresh token still works.
    pub refresh_grace: Duration,
}

/// An issuer of JWTs whose users are let in.
#[derive(Clone, Debug, PartialEq)]
pub struct IssuerConfig {
    /// The issuer identifier, compared with `iss` exactly as it is written.
    pub issuer: String,
    /// `aud` must have one of these.
    pub audiences: Vec<String>,
    pub keys: IssuerKeys,
    /// The certificates of `caFile`, trusted besides the system's.
    pub extra_roots: Vec<rustls::pki_types::CertificateDer<'static>>,
    pub user_claim: String,
    pub groups_claim: String,
    /// The text that is put before each of a token's groups.
    pub groups_prefix: String,
    /// What clients are told to ask the issuer for.
    pub scopes: Vec<String>,
    /// Whether `groupsClaim` is set, which says that the issuer's tokens are meant to have it.
    pub expects_groups: bool,
    /// Whether addresses count as verified although the issuer's tokens have no `email_verified`.
    pub assumes_email_verified: bool,
}

/// Where an issuer's signing keys come from.
#[derive(Clone, Debug, PartialEq)]
pub enum IssuerKeys {
    /// From the `jwks_uri` of the issuer's metadata.
    Discovered,
    Url(Url),
    File(PathBuf),
}

/// The PEM files with which the gateway serves HTTPS.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsConfig {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// An API key, kept as its hash, and the user whom it stands for.
#[derive(Clone, Debug)]
pub struct ApiKey {
    pub user: String,
    pub groups: Vec<String>,
    pub sha256: [u8; 32],
}

/// An HTTP service that is consulted at one point of a call.
#[derive(Clone, Debug)]
pub struct HookConfig {
    pub on: HookPoint,
    pub patterns: Vec<Pattern>,
    /// The URL without its user name and password, which have become an `Authorization` header.
    pub url: Url,
    pub headers: HeaderMap,
    /// The certificates of `caFile`, trusted besides the system's.
    pub extra_roots: Vec<rustls::pki_types::CertificateDer<'static>>,
    pub timeout: Duration,
    /// Its name in messages, `hook (file:line)`. The URL is left out, since it may hold a secret.
    pub label: Arc<str>,
}

/// The point of a call at which a hook is consulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum HookPoint {
    Call,
    Result,
    #[strum(serialize = "question")]
    InputRequest,
}

/// Where the audit is written, and whether it has the arguments of calls.
#[derive(Clone, Debug)]
pub struct AuditConfig {
    pub to: AuditSink,
    pub arguments: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AuditSink {
    Stdout,
    File(PathBuf),
}

/// The caps on results, and the limits of the store for larger ones.
#[derive(Clone, Debug)]
pub struct OutputConfig {
    pub max_bytes: u64,
    pub max_binary_bytes: u64,
    pub keep_for: Duration,
    pub quota_per_user: u64,
    pub quota_total: u64,
    /// Whether `max_bytes` is the operator's, and not the default.
    pub is_max_bytes_set: bool,
    /// Where spills are kept, or `None` for the data folder.
    pub store: Option<StoreConfig>,
}

#[derive(Clone, Debug)]
pub enum StoreConfig {
    Folder(PathBuf),
    Bucket(BucketConfig),
}

/// An S3 bucket for spills.
#[derive(Clone, Debug)]
pub struct BucketConfig {
    pub name: String,
    pub prefix: object_store::path::Path,
    /// The client's settings, from the `AWS_*` variables.
    pub settings: Vec<(AmazonS3ConfigKey, SecretString)>,
}
