//! The description of a server's process: a clean environment, and its user's folder filled in.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use secrecy::ExposeSecret;
use wildmatch::WildMatch;

use crate::config::{ProcessConfig, USER_DIR};
use crate::packages::InstalledPackage;
use crate::sandbox::{
    Access, NamedPaths, RunningSandbox, Sandbox, absolute_variable, link_relative_paths,
    resolve_links,
};

/// The variables that every process inherits: what programs need in order to run, and nothing that
/// is usually secret.
const INHERITED: [&str; 26] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "TMPDIR",
    "TMP",
    "TEMP",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
];

/// A process to start, with every placeholder filled in. It has no `Debug`, since `env` holds secrets.
pub struct SpawnSpec {
    pub program: String,
    pub args: Vec<String>,
    /// The variables that it gets from the gateway.
    inherited: Vec<(OsString, OsString)>,
    /// Its own variables. Of two entries with one name, the later counts.
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
    is_cwd_set: bool,
    /// The folder that `${userDir}` stands for, if the entry uses it.
    user_dir: Option<PathBuf>,
}

impl SpawnSpec {
    pub fn new(config: &ProcessConfig, user_dir: Option<PathBuf>) -> SpawnSpec {
        let fill = |text: &str| match &user_dir {
            Some(folder) => text.replace(USER_DIR, &folder.to_string_lossy()),
            None => text.to_owned(),
        };
        let globs = INHERITED
            .into_iter()
            .chain(config.inherit_env.iter().map(String::as_str));
        let globs: Vec<_> = globs.map(WildMatch::new).collect();
        let inherited = std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy();
            // Not even `*` hands over the gateway's own secrets.
            !name.starts_with("TRUNKLINE_") && globs.iter().any(|glob| glob.matches(&name))
        });
        let env = config.env.iter();
        SpawnSpec {
            program: config.command.clone(),
            args: config.args.iter().map(|arg| fill(arg)).collect(),
            inherited: inherited.collect(),
            env: (env.map(|(name, value)| (name.clone(), fill(value.expose_secret())))).collect(),
            cwd: fill(&config.cwd.to_string_lossy()).into(),
            is_cwd_set: config.is_cwd_set,
            user_dir,
        }
    }

    fn variables(&self) -> Vec<(OsString, OsString)> {
        let own = self
            .env
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        self.inherited.iter().cloned().chain(own).collect()
    }

    /// The command that starts it unconfined.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir(&self.cwd);
        command.env_clear().envs(self.variables());
        command
    }

    /// Replaces `npx` or `uvx` with the installed program, which gets the last `own_args` arguments.
    pub fn use_package(&mut self, package: &InstalledPackage, own_args: usize) {
        self.program = package.program.to_string_lossy().into_owned();
        self.args.drain(..self.args.len() - own_args);
        self.prepend_to_path(&package.bin);
    }

    fn prepend_to_path(&mut self, folder: &Path) {
        let path = self
            .variables()
            .into_iter()
            .rfind(|(name, _)| name == "PATH");
        let path = path.map_or("/bin:/usr/bin".into(), |(_, path)| path);
        let path = format!("{}:{}", folder.display(), path.display());
        self.env.push(("PATH".into(), path));
    }

    /// The command that starts it in a sandbox.
    pub fn confined_command(
        mut self,
        server: &str,
        mut sandbox: Sandbox,
    ) -> io::Result<(Command, RunningSandbox)> {
        if let Some(folder) = &self.user_dir {
            sandbox.files.allow_own(folder, Access::Full);
        }
        let named = NamedPaths::new(&self.program, &self.args, &self.cwd);
        sandbox.allow_arguments(&named);
        if self.is_cwd_set {
            sandbox.files.allow(&self.cwd, Access::Read);
        } else {
            // Relative paths must lead to the same files from the process's own working folder.
            self.args = named.absolute;
            for (_, value) in &mut self.env {
                *value = absolute_variable(&self.cwd, value);
            }
            let texts = self
                .args
                .iter()
                .chain(self.env.iter().map(|(_, value)| value));
            link_relative_paths(
                &self.cwd,
                &sandbox.working_folder(),
                texts.map(String::as_str),
            );
        }
        // `npx` runs the packages of the project that it is started in.
        let has_packages = |folder: &&Path| folder.join("node_modules").is_dir();
        if Path::new(&self.program).ends_with("npx")
            && let Some(project) = self.cwd.clone().ancestors().find(has_packages)
            && !sandbox.files.is_writable(&resolve_links(project))
        {
            for name in ["node_modules", "package.json"] {
                sandbox.files.allow(&project.join(name), Access::Read);
            }
            self.args
                .insert(0, format!("--prefix={}", project.display()));
            self.prepend_to_path(&project.join("node_modules/.bin"));
        }
        if !self.is_cwd_set {
            self.cwd = sandbox.working_folder();
        }
        self.inherited.extend(sandbox.variables());
        let (mut command, running) =
            sandbox.command(server, &self.program, &self.args, &self.variables())?;
        command.current_dir(&self.cwd);
        Ok((command, running))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_folder_is_filled_into_arguments_variables_and_the_working_folder() {
        let config = ProcessConfig {
            command: "server".into(),
            args: vec![format!("{USER_DIR}/a")],
            env: vec![("PATH".into(), format!("{USER_DIR}/b").into())],
            inherit_env: Vec::new(),
            cwd: USER_DIR.into(),
            is_cwd_set: true,
            sandbox: None,
        };
        let spec = SpawnSpec::new(&config, Some("/u".into()));
        assert_eq!(spec.args, ["/u/a"]);
        assert_eq!(spec.env.last(), Some(&("PATH".into(), "/u/b".into())));
        assert_eq!(spec.cwd, PathBuf::from("/u"));
    }
}
