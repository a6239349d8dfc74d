//! Refuses a process whose arguments would hand the gateway's own secrets to its users.

use std::path::{Path, PathBuf};

use url::Url;

use super::server::ServerEntry;
use crate::config::diagnostic::quoted;
use crate::config::model::{
    AuditSink, Config, IssuerKeys, ProcessConfig, StoreConfig, TransportConfig, USER_DIR,
};
use crate::config::parse::{ConfigReader, Field};
use crate::sandbox::resolve_links;

/// The files and folders that the gateway keeps in the data folder.
const DATA_DIR_ENTRIES: [&str; 8] = [
    "secret",
    "admin-token",
    "state.db",
    "output",
    "users",
    "sandboxes",
    "packages",
    "tmp",
];

/// Reports each argument that leads to a private file. `entries` are those of `config.servers`.
pub fn check(private: &[(PathBuf, &str)], entries: &[ServerEntry], config: &Config) {
    let data_dir = resolve_links(&config.data_dir);
    let user_dir = resolve_links(&some_user_dir(&config.data_dir));
    let kept = DATA_DIR_ENTRIES.map(|name| data_dir.join(name));
    let is_in_data_dir = |path: &PathBuf| {
        kept.iter().any(|kept| path.starts_with(kept)) && !path.starts_with(&user_dir)
    };
    for ((entry, _), server) in entries.iter().zip(&config.servers) {
        let TransportConfig::Process(process) = &server.transport else {
            continue;
        };
        let starts = !server.disabled && server.blocked.is_none();
        let args = entry.member("args").filter(|_| starts);
        for arg in args.into_iter().flat_map(Field::items) {
            let named = paths_in(arg, process, &config.data_dir);
            let is_exposed = |path: &Path| named.iter().any(|named| path.starts_with(named));
            let what = match private.iter().find(|(path, _)| is_exposed(path)) {
                Some((_, what)) => what,
                None if named.iter().any(is_in_data_dir) => "the data folder",
                None => continue,
            };
            arg.report_key(format!(
                "this argument of the server {} would let its users reach {what}; \
                 name a folder that does not hold it, or use `${{userDir}}`",
                quoted(&server.name)
            ));
        }
    }
}

/// The files and folders that no server's users may reach, each with its name in messages.
pub fn private_paths(
    reader: &ConfigReader,
    entries: &[ServerEntry],
    config: &Config,
) -> Vec<(PathBuf, &'static str)> {
    let mut private = Vec::new();
    let mut add = |path: &Path, what| {
        // A link to a secret gives it away too, to a server that follows links.
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            private.push((resolve_links(folder).join(name), what));
        }
        private.push((resolve_links(path), what));
    };
    add(&config.data_dir, "the data folder");
    if let Some(StoreConfig::Folder(folder)) = &config.output.store {
        add(folder, "the folder of `output.store`");
    }
    for file in reader.documents {
        add(&file.absolute_path(), "a configuration file");
    }
    for field in entries.iter().flat_map(|entry| entry.0.member("envFile")) {
        if let Some(file) = field.peek_text().and_then(|path| field.resolve(&path)) {
            add(&file, "an `envFile`");
        }
    }
    let methods = entries.iter().flat_map(|entry| entry.0.member("auth"));
    let methods = methods
        .flat_map(|auth| ["oauth", "clientCredentials", "tokenExchange"].map(|it| auth.member(it)));
    for field in methods
        .flatten()
        .flat_map(|method| method.member("privateKeyFile"))
    {
        if let Some(file) = field.peek_text().and_then(|path| field.resolve(&path)) {
            add(&file, "a `privateKeyFile`");
        }
    }
    if let Some(tls) = &config.tls {
        add(&tls.key, "the TLS key");
    }
    for issuer in config.auth.iter().flat_map(|auth| &auth.issuers) {
        if let IssuerKeys::File(file) = &issuer.keys {
            add(file, "a `jwksFile`");
        }
    }
    if let Some(AuditSink::File(file)) = config.audit.as_ref().map(|audit| &audit.to) {
        add(file, "the audit");
    }
    private
}

fn some_user_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("users/user/server")
}

/// What the argument could name: `PATH`, `--flag=PATH`, a list of these, `PATH:target` or a `file:` URI.
fn paths_in(arg: Field, process: &ProcessConfig, data_dir: &Path) -> Vec<PathBuf> {
    let user_dir = some_user_dir(data_dir);
    let fill = |text: &str| text.replace(USER_DIR, &user_dir.to_string_lossy());
    let text = fill(&arg.peek_text().unwrap_or_default());
    let cwd = PathBuf::from(fill(&process.cwd.to_string_lossy()));
    // The words of a command for a shell. A lone dot or slash is as likely to be prose.
    let words = text
        .split_whitespace()
        .filter(|word| word.len() > 1 && word.starts_with(['/', '~']) || text.ends_with(" /"));
    let items = text.split(',').chain([&*text]).chain(words);
    let values = items.flat_map(|item| [item, item.split_once('=').map_or("", |(_, value)| value)]);
    let values = values.flat_map(|value| [value, value.split(':').next().unwrap_or_default()]);
    let path = |value: &str| {
        let uri = Url::parse(value).ok().filter(|url| url.scheme() == "file");
        let path = uri.and_then(|url| url.to_file_path().ok());
        let path = path.or_else(|| arg.reader.environment.in_home(value));
        resolve_links(&cwd.join(path.unwrap_or_else(|| value.into())))
    };
    values.filter(|value| !value.is_empty()).map(path).collect()
}
