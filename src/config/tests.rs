//! The harness of the configuration's tests: files in, settings or printed errors out.

mod access;
mod files;
mod gateway;
mod imports;
mod include;
mod open_issuers;
mod output;
mod reference;
mod revocation;
mod rules;
mod sandbox;
pub mod schema;
mod secrets;
mod servers;
mod warnings;

use std::fmt::Write;

use secrecy::ExposeSecret;

use super::*;
use crate::identity::Identity;
use crate::policy::{Policy, Subject};

const TOKEN: &str = "tok-5up3r-53cr3t-v4lu3";

/// Files in a temporary folder, and the flags to load them with.
#[derive(Default)]
struct Case {
    files: Vec<(String, Vec<u8>)>,
    sources: Sources,
    variables: Vec<(&'static str, &'static str)>,
}

fn file(name: &str, text: impl AsRef<[u8]>) -> Case {
    Case::default().then(name, text)
}

fn yaml(text: &str) -> Case {
    file("a.yaml", text)
}

/// A configuration whose one server, `s`, has `settings`. They start at line 2, column 1.
fn server(settings: &str) -> Case {
    yaml(&format!("{{mcpServers: {{s: {{\n{settings}}}}}}}"))
}

impl Case {
    /// Adds a later `-c` file.
    fn then(mut self, name: &str, text: impl AsRef<[u8]>) -> Case {
        self.sources.files.push(name.into());
        self.beside(name, text)
    }

    /// Adds a file that the configuration may name.
    fn beside(mut self, name: &str, text: impl AsRef<[u8]>) -> Case {
        self.files.push((name.into(), text.as_ref().into()));
        self
    }

    fn variable(mut self, name: &'static str, value: &'static str) -> Case {
        self.variables.push((name, value));
        self
    }

    fn only(mut self, server: &str) -> Case {
        self.sources.only.push(server.into());
        self
    }

    fn listen(mut self, address: &str) -> Case {
        self.sources.listen = Some(address.into());
        self
    }

    /// The outcome, and the folder that the files were in.
    fn load(mut self) -> (Result<Config, ConfigError>, String) {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in &self.files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        for path in &mut self.sources.files {
            *path = folder.path().join(&path);
        }
        self.variables.extend([
            ("HOME", "/home/operator"),
            ("API_TOKEN", TOKEN),
            ("TENANT", "tenant-83920174"),
            ("STAGE", "production"),
            ("EMPTY", ""),
            ("NESTED", "${STAGE}"),
            ("TWO_LINES", "first-line-0123456\nsecond-line-0123456"),
        ]);
        let outcome = load_in(&self.sources, Environment::from_iter(self.variables));
        (outcome, folder.path().display().to_string())
    }

    /// The settings as text, with the folder of the files as `DIR`.
    #[track_caller]
    fn settings(self) -> String {
        let (outcome, folder) = self.load();
        let mut config = outcome.unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
        // These have the files' own names.
        config.private_paths.clear();
        describe(&config).replace(&folder, "DIR")
    }
}

/// `Debug`, plus what it hides.
fn describe(config: &Config) -> String {
    let mut text = format!("{config:?}\n");
    for server in &config.servers {
        write!(text, "{}: ", server.name).unwrap();
        match &server.transport {
            TransportConfig::Process(process) => {
                let env = process.env.iter();
                let env = env.map(|(name, value)| format!("{name}={}", value.expose_secret()));
                writeln!(text, "env {:?}", Vec::from_iter(env))
            }
            TransportConfig::Remote(remote) => {
                assert!(remote.headers.values().all(|value| value.is_sensitive()));
                let headers = remote.headers.iter();
                let headers = headers.map(|(k, v)| format!("{k}: {}", v.to_str().unwrap()));
                let (url, roots) = (&remote.url, remote.extra_roots.len());
                writeln!(text, "{url} {:?} roots {roots}", Vec::from_iter(headers))
            }
        }
        .unwrap();
    }
    let names = config.servers.iter().filter(|server| !server.disabled);
    let names = Vec::from_iter(names.map(|server| &server.name));
    let rules = config.policy.rules.iter();
    let rules = Vec::from_iter(rules.map(|rule| format!("{:?} {}", rule.effect, rule.pattern)));
    let secrets = Vec::from_iter(config.secrets.iter().map(|s| s.expose_secret()));
    let masks = Vec::from_iter(config.sensitive.iter().map(|s| s.expose_secret()));
    text + &format!("running {names:?}\nrules {rules:?}\nsecrets {secrets:?}\nmasks {masks:?}")
}

/// Whether the user `local` sees a tool, or with none the server's prompts and resources.
fn is_listed(policy: &Policy, server: &str, tool: Option<&str>) -> bool {
    let subject = Subject {
        server,
        tool,
        annotations: None,
        uri: None,
    };
    policy
        .evaluate(&Identity::named("local", Vec::new()), subject)
        .is_listed()
}

enum Expect<'a> {
    /// It loads, and the settings' text has each of these.
    Gives(&'a [&'a str]),
    /// It has these errors and no other, in this order. Each is a part of its line.
    Fails(&'a [&'a str]),
}

use Expect::{Fails, Gives};

#[track_caller]
fn check(case: Case, expect: Expect) {
    match expect {
        Gives(parts) => {
            let settings = case.settings();
            for part in parts {
                assert!(settings.contains(part), "no {part} in\n{settings}");
            }
        }
        Fails(parts) => {
            let (outcome, folder) = case.load();
            let printed = outcome.unwrap_err().to_string().replace(&folder, "");
            assert!(!printed.contains("53cr3t"), "a secret is in\n{printed}");
            assert_eq!(printed.lines().count(), parts.len(), "in\n{printed}");
            for (line, part) in printed.lines().zip(parts) {
                let line = format!("{line}\n");
                assert!(line.contains(part), "no {part} in\n{printed}");
            }
        }
    }
}

/// Checks rows of a text for `case` and the one error that it has.
#[track_caller]
fn check_each(case: fn(&str) -> Case, rows: &[(&str, &str)]) {
    for (text, diagnostic) in rows {
        check(case(text), Fails(&[diagnostic]));
    }
}
