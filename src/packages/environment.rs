//! The operator's environment, of which an install step gets only what npm and uv need.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::step::{InstallError, InstallStep};

/// What every step gets, in either case, beside `CERTIFICATES`.
const COMMON: [&str; 8] = [
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const CERTIFICATES: [&str; 6] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "SSL_CLIENT_CERT",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// The gateway's variables with the entry's over them, and the entry's working folder.
pub struct Environment {
    variables: BTreeMap<String, OsString>,
    pub cwd: PathBuf,
}

impl Environment {
    pub fn new(
        gateway: impl Iterator<Item = (OsString, OsString)>,
        entry: &[(OsString, OsString)],
        cwd: &Path,
    ) -> Environment {
        let variables = gateway
            .chain(entry.iter().cloned())
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .filter(|(name, _)| !name.starts_with("TRUNKLINE_"));
        Environment {
            variables: variables.collect(),
            cwd: cwd.into(),
        }
    }

    /// Names are compared without case, as npm compares those of its settings.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut variables = self.variables.iter();
        let (_, value) = variables.rfind(|(other, _)| other.eq_ignore_ascii_case(name))?;
        value.to_str().filter(|value| !value.is_empty())
    }

    /// The path that a variable holds, or else `default`.
    pub fn path_or(&self, name: &str, default: &str) -> PathBuf {
        self.resolve(self.get(name).unwrap_or(default))
    }

    /// The paths that a variable lists, as `PATH` does.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let listed = self.get(name).unwrap_or_default().split(':');
        listed
            .filter(|path| !path.is_empty())
            .map(|path| self.resolve(path))
    }

    /// Makes a path absolute, since a step has another home and working folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => Path::new(self.get("HOME").unwrap_or("/")).join(rest),
            None => self.cwd.join(path),
        }
    }

    pub fn find(&self, program: &Path) -> Result<PathBuf, InstallError> {
        find_program(program, self.get("PATH").map(Into::into))
            .ok_or_else(|| InstallError::NotFound(program.into()))
    }

    /// A step that runs the `manager` that belongs to `launcher`, with the variables that it `needs`.
    pub fn step(
        &self,
        launcher: &Path,
        manager: &str,
        needs: impl Fn(&str) -> bool,
    ) -> Result<InstallStep, InstallError> {
        let beside = self.find(launcher)?.with_file_name(manager);
        let variables = self.variables.iter().filter(|(name, _)| {
            COMMON
                .iter()
                .any(|common| common.eq_ignore_ascii_case(name))
                || needs(name)
        });
        let mut step = InstallStep {
            program: self
                .find(&beside)
                .or_else(|_| self.find(manager.as_ref()))?,
            env: variables
                .map(|(name, value)| (name.into(), value.clone()))
                .collect(),
            ..InstallStep::default()
        };
        for name in CERTIFICATES
            .into_iter()
            .filter(|name| self.get(name).is_some())
        {
            step.set(
                name,
                std::env::join_paths(self.paths(name)).unwrap_or_default(),
            );
            step.allow(self.paths(name));
        }
        Ok(step)
    }
}

/// Finds a program that is named by an absolute path, or is in one of the folders of `path`.
pub fn find_program(program: &Path, path: Option<OsString>) -> Option<PathBuf> {
    std::env::split_paths(&path.unwrap_or_default())
        .map(|folder| folder.join(program))
        .find(|file| file.is_absolute() && file.is_file())
}
