//! Tells whether a change to a server's entry may revoke access, so that its old instances must
//! stop. Only the server knows what an argument, a variable or a header means, so every change
//! counts that is not known to be harmless.

use std::sync::LazyLock;

use regex::Regex;
use secrecy::ExposeSecret;
use url::{Position, Url};

use super::{Config, Isolation, ProcessConfig, ServerConfig, TransportConfig};

/// The programs that run a package or an image, and the words that may come before its name.
const RUNNER_WORDS: &[&str] = &[
    "bunx", "docker", "npm", "npx", "pipx", "pnpm", "podman", "uv", "uvx", "yarn", "dlx", "exec",
    "run", "tool", "-i", "-q", "-y", "--", "--from", "--init", "--rm", "--yes",
];

impl Config {
    /// Whether `old`, which runs under this configuration, may be able to do something that `new`
    /// cannot.
    pub fn revokes_access(&self, old: &ServerConfig, new: &ServerConfig) -> bool {
        let mut harmless = ServerConfig {
            protocol: new.protocol,
            idle_timeout: new.idle_timeout,
            max_instances: new.max_instances,
            timeout: new.timeout,
            max_duration: new.max_duration,
            startup_timeout: new.startup_timeout,
            pin: old.pin && new.pin,
            ..old.clone()
        };
        if old.isolation == Isolation::Session || new.isolation == Isolation::Shared {
            harmless.isolation = new.isolation;
        }
        harmless.client_features.elicitation |= new.client_features.elicitation;
        harmless.client_features.sampling |= new.client_features.sampling;
        harmless.client_features.roots |= new.client_features.roots;
        match (&mut harmless.transport, &new.transport) {
            (TransportConfig::Process(old), TransportConfig::Process(new)) => {
                self.adopt_program(old, new);
            }
            (TransportConfig::Remote(old), TransportConfig::Remote(new)) => {
                old.kind = new.kind;
                if without_host(&old.url) == without_host(&new.url)
                    && !self.loses_secret(old.url.as_str(), new.url.as_str())
                {
                    old.url = new.url.clone();
                }
            }
            _ => {}
        }
        !new.may_start() || !harmless.can_reuse_instances_for(new)
    }

    /// Gives `old` the command, the package and the versions of `new`.
    fn adopt_program(&self, old: &mut ProcessConfig, new: &ProcessConfig) {
        let program = old.command.rsplit('/').next().unwrap_or_default();
        let has_tags = matches!(program, "docker" | "podman");
        let mut may_be_package = RUNNER_WORDS.contains(&program);
        for (old, new) in old.args.iter_mut().zip(&new.args) {
            let is_package = may_be_package && !old.starts_with('-') && !new.starts_with('-');
            may_be_package &= RUNNER_WORDS.contains(&old.as_str());
            let is_same_package = without_version(old, has_tags) == without_version(new, has_tags);
            if (is_package || is_same_package) && !self.loses_secret(old, new) {
                old.clone_from(new);
            }
        }
        if !self.loses_secret(&old.command, &new.command) {
            old.command.clone_from(&new.command);
        }
    }

    fn loses_secret(&self, old: &str, new: &str) -> bool {
        let mut secrets = self.sensitive.iter().map(ExposeSecret::expose_secret);
        secrets.any(|secret| old.contains(secret) && !new.contains(secret))
    }
}

fn without_host(url: &Url) -> [&str; 2] {
    [url.scheme(), &url[Position::BeforePath..]]
}

/// The name in `name@1.2`, `name==1.2` or, if `has_tags`, `name:1.2`. Any other text stays whole.
fn without_version(argument: &str, has_tags: bool) -> &str {
    static VERSIONED: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"@?[a-z][\w.-]*(?:(?::\d+)?/[\w./-]+)?(?:\[[\w,-]+\])?";
        let pattern =
            format!(r"^({name})(@sha256:|@|==|:)(?:[v^~]?\d[\w.+-]*|[a-f\d]{{64}}|latest)$");
        Regex::new(&pattern).expect("the literal is a regular expression")
    });
    match VERSIONED.captures(argument).map(|found| found.extract()) {
        Some((_, [name, separator])) if has_tags || separator != ":" => name,
        _ => argument,
    }
}
