//! The settings of a server that is a child process.

use std::path::PathBuf;

use secrecy::SecretString;

use super::sandbox;
use crate::config::diagnostic::quoted_redacted;
use crate::config::model::{ProcessConfig, USER_DIR};
use crate::config::parse::values::non_blank;
use crate::config::parse::{ConfigSection, Field, env_file, keys};
use crate::config::secrets::CommandLine;

keys! {
    pub mod key {
        /// The arguments of `command`.
        ARGS = "args": List(&Text);
        /// The folder in which `command` runs, by default that of the file, or in the sandbox a
        /// folder of its own.
        CWD = "cwd": Text;
        /// The variables to set for `command`. They win over `envFile`.
        ENV = "env": Named(&Text);
        /// A file of `NAME=value` lines for `command`, with optional `export`, quotes and `#`
        /// comments. Nothing in it is expanded.
        ENV_FILE = "envFile": Text;
        /// Names or globs of variables to pass on to `command`, beyond `PATH`, `HOME` and the user,
        /// locale, temp, proxy and CA variables.
        INHERIT_ENV = "inheritEnv": List(&Text);
        /// Whether it runs in the [sandbox](security.md#the-sandbox), or what it may do there. The
        /// default is `true` with `auth`, and `false` without.
        SANDBOX = "sandbox": AnyOf(&[Flag, Section(&[sandbox::key::ALL])]);
    }
}

pub fn read(server: Field, entry: &mut ConfigSection, shared: bool) -> ProcessConfig {
    let args = entry.list(key::ARGS, |field| text_with_user_dir(field, shared));
    server.reader.sensitive().scan_arguments(&args);
    let mut env = entry.read(key::ENV_FILE, env_file).unwrap_or_default();
    env.extend(entry.map(key::ENV, |field| variable(field, shared)));
    let cwd = entry.read(key::CWD, |field| cwd(field, shared));
    let command = entry.read(super::key::COMMAND, command).unwrap_or_default();
    let mut line = CommandLine::default();
    for word in [&command].into_iter().chain(&args) {
        line = server.reader.sensitive().scan_attached(line, word);
    }
    ProcessConfig {
        command,
        args,
        env,
        inherit_env: entry.list(key::INHERIT_ENV, inherited),
        is_cwd_set: cwd.is_some(),
        sandbox: entry.read(key::SANDBOX, sandbox::read),
        cwd: cwd.unwrap_or_else(|| server.document.folder.clone()),
    }
}

/// Reads `command`. A path is made absolute, and a bare name is left for `PATH`.
fn command(field: Field) -> Option<String> {
    let command = non_blank(field)?;
    // A whole command line here is a common slip, and its error quotes it.
    field.reader.sensitive().scan_line(&command);
    if !command.contains('/') {
        return Some(command);
    }
    let path = field.resolve(&command)?.to_str().map(str::to_owned);
    path.or_else(|| field.reject("is in a folder whose name is not UTF-8"))
}

fn text_with_user_dir(field: Field, shared: bool) -> Option<String> {
    let text = field.text_with_user_dir()?;
    if shared && text.contains(USER_DIR) {
        return field
            .reject("uses `${userDir}`, but with `isolation: shared` there is no one user");
    }
    Some(text)
}

fn cwd(field: Field, shared: bool) -> Option<PathBuf> {
    match text_with_user_dir(field, shared)? {
        path if path.starts_with(USER_DIR) => Some(path.into()),
        path => field.resolve(&path),
    }
}

fn variable(field: Field, shared: bool) -> Option<(String, SecretString)> {
    let name = field.name;
    if name.is_empty() || name.contains(['=', '\0']) || name.contains(':') && field.is_empty() {
        let name = quoted_redacted(name);
        field.report_key(format!("{name} cannot be the name of a variable"));
        return None;
    }
    let value = text_with_user_dir(field, shared)?;
    field.reader.sensitive().add_if_secret(name, &value);
    Some((name.to_owned(), value.into()))
}

/// Reads the variables of an `envFile`. Nothing in it is expanded, so a password keeps its `$`.
fn env_file(field: Field) -> Option<Vec<(String, SecretString)>> {
    let text = field.file_text()?;
    let malformed = |line| {
        field.reject(format!(
            "names a file whose line {line} is not `NAME=value`"
        ))
    };
    let assignments = env_file::assignments(&text).map_or_else(malformed, Some)?;
    let variables = assignments.into_iter().map(|(name, value)| {
        field.reader.sensitive().add_unless_harmless(name, &value);
        (name.to_owned(), value.into())
    });
    Some(variables.collect())
}

fn inherited(field: Field) -> Option<String> {
    let message = "must hold names or globs of variables; values go in `env`";
    field.text_if(|glob| !glob.is_empty() && !glob.contains('='), message)
}
