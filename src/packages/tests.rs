//! The life cycle of a package, with a runner that acts as npm and uv would.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use async_trait::async_trait;
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

pub fn parse(line: &str) -> Option<PackageCommand> {
    let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    PackageCommand::parse(&words[0], &words[1..])
}

#[derive(Clone, Copy)]
enum Registry {
    Has(&'static str),
    Slow(&'static str),
    Down,
    Hangs,
}

/// An operator's home, with a data folder in it, and a registry with the one package `a`.
struct Host {
    home: TempDir,
    registry: Mutex<Registry>,
    /// The `bin` of the package's manifest.
    bin: Mutex<&'static str>,
    steps: Mutex<Vec<InstallStep>>,
}

fn write(file: PathBuf, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

#[async_trait]
impl StepRunner for Host {
    async fn run(&self, step: InstallStep) -> io::Result<StepOutput> {
        self.steps.lock().push(step.clone());
        let registry = *self.registry.lock();
        let (version, delay) = match registry {
            Registry::Has(version) => (version, SECOND),
            Registry::Slow(version) => (version, 30 * SECOND),
            Registry::Hangs => std::future::pending().await,
            Registry::Down => {
                return Ok(StepOutput {
                    status: ExitStatus::from_raw(256),
                    stdout: String::new(),
                    stderr: "npm error\n  ECONNREFUSED\n".into(),
                });
            }
        };
        let mut stdout = String::new();
        match step.args[0].to_str().unwrap() {
            "pack" => stdout = format!("a-{version}.tgz\n"),
            "pip" => stdout = format!("a=={version}\n"),
            "install" => {
                let manifest = format!(
                    r#"{{"name": "a", "version": "{version}", "bin": {}}}"#,
                    self.bin.lock()
                );
                write(step.cwd.join("node_modules/a/package.json"), &manifest);
                write(step.cwd.join("node_modules/.bin/a"), "");
                write(step.cwd.join("node_modules/.bin/b"), "");
                symlink(
                    self.path("bin/npm"),
                    step.cwd.join("node_modules/.bin/outside"),
                )?;
            }
            _ => {
                let venv = step.cwd.join("tools/a");
                write(
                    venv.join(format!(
                        "lib/python3/site-packages/A-{version}.dist-info/METADATA"
                    )),
                    "",
                );
                write(venv.join("bin/a"), "");
                symlink(self.path("python/bin/python3"), venv.join("bin/python"))?;
            }
        }
        sleep(delay).await;
        Ok(StepOutput {
            status: ExitStatus::default(),
            stdout,
            stderr: String::new(),
        })
    }
}

impl Host {
    fn new() -> Arc<Host> {
        let host = Host {
            home: TempDir::new().unwrap(),
            registry: Mutex::new(Registry::Has("1.0.0")),
            bin: Mutex::new(r#""a.js""#),
            steps: Mutex::default(),
        };
        for file in [
            "bin/npx",
            "bin/npm",
            "bin/uvx",
            "bin/uv",
            "python/bin/python3",
            "python/lib/python3/os.py",
        ] {
            write(host.path(file), "");
        }
        Arc::new(host)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.home.path().canonicalize().unwrap().join(path)
    }

    fn packages(&self) -> Packages {
        Packages::new(self.path("packages/server"))
    }

    fn set(&self, registry: Registry) {
        *self.registry.lock() = registry;
    }

    async fn start(self: &Arc<Host>, packages: &Packages, line: &str) -> Outcome {
        let path = std::env::join_paths([self.path("bin"), self.path("python/bin")]).unwrap();
        let mut env = vec![("HOME".into(), self.path("").into()), ("PATH".into(), path)];
        env.extend(
            ["API_KEY", "NPM_TOKEN", "UV_INDEX_OWN_PASSWORD"]
                .map(|name| (name.into(), "secret".into())),
        );
        // Whoever runs the tests may have set these.
        let unset = [
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "UV_CONFIG_FILE",
            "UV_PYTHON_INSTALL_DIR",
            "NETRC",
        ];
        env.extend(unset.map(|name| (name.into(), "".into())));
        packages
            .install(
                &parse(line).unwrap(),
                &env,
                &self.path("work"),
                self.clone(),
            )
            .await
    }

    /// Starts the server in a gateway that then ends, and returns the version.
    async fn restart(self: &Arc<Host>, line: &str) -> String {
        self.start(&self.packages(), line)
            .await
            .unwrap()
            .version
            .clone()
    }

    /// Takes the first argument of each step that has run.
    fn verbs(&self) -> Vec<OsString> {
        self.steps
            .lock()
            .drain(..)
            .map(|step| step.args[0].clone())
            .collect()
    }

    async fn copies(&self) -> usize {
        // The paused clock moves only when no blocking task is left.
        sleep(SECOND).await;
        fs::read_dir(self.path("packages/server/copies"))
            .unwrap()
            .count()
    }
}

#[tokio::test(start_paused = true)]
async fn first_starts_share_one_install_even_across_gateways() {
    let host = Host::new();
    let gateways = [host.packages(), host.packages()];
    let starts = join_all((0..10).map(|n| host.start(&gateways[n % 2], "npx a"))).await;
    let first = starts[0].as_ref().unwrap();
    assert!(
        starts
            .iter()
            .all(|copy| copy.as_ref().unwrap().folder == first.folder)
    );
    assert_eq!(first.program, first.folder.join("node_modules/.bin/a"));
    assert_eq!(host.verbs(), ["install"]);
    assert_eq!(host.copies().await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_install_goes_on_when_its_caller_gives_up() {
    let host = Host::new();
    let packages = host.packages();
    timeout(SECOND / 2, host.start(&packages, "npx a"))
        .await
        .unwrap_err();
    sleep(2 * SECOND).await;
    host.set(Registry::Down);
    host.start(&packages, "npx a").await.unwrap();
    assert_eq!(host.verbs(), ["install"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_quotes_npm_and_is_not_repeated_at_once() {
    let host = Host::new();
    let packages = host.packages();
    host.set(Registry::Down);
    for _ in 0..3 {
        let error = host.start(&packages, "npx a").await.unwrap_err();
        assert_eq!(
            error.to_string(),
            "`npm install a` failed (exit status: 1): npm error ECONNREFUSED"
        );
    }
    assert_eq!(host.verbs(), ["install"]);
    assert_eq!(host.copies().await, 0);
    host.set(Registry::Has("1.0.0"));
    sleep(RETRY_AFTER).await;
    host.start(&packages, "npx a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_install_that_hangs_is_ended() {
    let host = Host::new();
    host.set(Registry::Hangs);
    let error = host.start(&host.packages(), "npx a").await.unwrap_err();
    assert_eq!(error.to_string(), "installing a took more than 15m");
    assert_eq!(host.copies().await, 0);
}

#[tokio::test(start_paused = true)]
async fn what_a_crash_left_is_not_installed() {
    let host = Host::new();
    write(
        host.path("packages/server/copies/1/files/node_modules/.bin/a"),
        "",
    );
    write(host.path("packages/server/copies/1/record"), r#"{"key":"#);
    host.restart("npx a@1.0.0").await;
    assert_eq!(host.verbs(), ["install"]);
    assert_eq!(host.copies().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_version_starts_without_its_package_manager() {
    for line in ["npx a@1.0.0", "uvx a==1.0.0"] {
        let host = Host::new();
        host.restart(line).await;
        host.verbs();
        assert_eq!(host.copies().await, 1);
        assert_eq!(host.restart(line).await, "1.0.0");
        assert!(host.verbs().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unpinned_version_is_resolved_again_and_the_old_copy_goes_when_unused() {
    for (line, resolve, install) in [("npx a", "pack", "install"), ("uvx a", "pip", "tool")] {
        let host = Host::new();
        host.restart(line).await;
        let packages = host.packages();
        let old = host.start(&packages, line).await.unwrap();
        host.set(Registry::Has("2.0.0"));
        assert_eq!(host.start(&packages, line).await.unwrap().version, "1.0.0");
        assert_eq!(host.verbs(), [install, resolve]);

        packages.invalidate();
        assert_eq!(host.start(&packages, line).await.unwrap().version, "2.0.0");
        assert_eq!(host.copies().await, 2);
        let folder = old.folder.clone();
        drop(old);
        assert_eq!(host.copies().await, 1);
        assert!(!folder.exists());
    }
}

#[tokio::test(start_paused = true)]
async fn the_installed_copy_starts_promptly_whatever_the_registry_does() {
    let host = Host::new();
    host.restart("npx a").await;
    for registry in [Registry::Down, Registry::Hangs, Registry::Slow("2.0.0")] {
        host.set(registry);
        assert_eq!(
            timeout(6 * SECOND, host.restart("npx a")).await.unwrap(),
            "1.0.0"
        );
    }
    // The slow update has gone on.
    sleep(90 * SECOND).await;
    host.set(Registry::Down);
    assert_eq!(host.restart("npx a").await, "2.0.0");
    assert_eq!(host.copies().await, 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_reload_the_copy_of_the_version_that_goes_on_is_kept() {
    for survivor in 0..2 {
        let host = Host::new();
        let lines = ["npx a@1.0.0", "npx a@2.0.0"];
        let mut versions = vec![host.packages(), host.packages()];
        for (packages, line) in versions.iter().zip(lines) {
            host.start(packages, line).await.unwrap();
        }
        versions[survivor].invalidate();
        assert_eq!(host.copies().await, 2);
        versions.remove(1 - survivor);
        assert_eq!(host.copies().await, 1);
        versions.clear();
        host.set(Registry::Down);
        host.restart(lines[survivor]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_whose_python_has_gone_is_installed_again() {
    let host = Host::new();
    let copy = host.start(&host.packages(), "uvx a@1.0.0").await.unwrap();
    assert_eq!(copy.runtime, Some(host.path("python")));
    fs::remove_dir_all(host.path("python")).unwrap();
    host.set(Registry::Down);
    host.start(&host.packages(), "uvx a@1.0.0")
        .await
        .unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn the_program_is_the_one_that_npx_would_run() {
    for (bin, line, expected) in [
        (r#"{"b": "b.js"}"#, "npx a", Some("b")),
        (r#"{"b": "b.js", "c": "b.js"}"#, "npx a", Some("b")),
        (r#"{"b": "b.js", "a": "a.js"}"#, "npx a", Some("a")),
        (r#"{"b": "b.js", "a": "a.js"}"#, "npx -p a b", Some("b")),
        (r#"{"b": "b.js"}"#, "npx -p a c", None),
        (r#"{"outside": "b.js"}"#, "npx a", None),
    ] {
        let host = Host::new();
        *host.bin.lock() = bin;
        match (host.start(&host.packages(), line).await, expected) {
            (Ok(copy), Some(program)) => assert_eq!(copy.program, copy.bin.join(program)),
            (Err(InstallError::NoProgram { .. }), None) => {}
            (outcome, _) => panic!("{bin}, {line}: {outcome:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_gets_the_operators_configuration_and_only_the_secrets_that_it_needs() {
    for (line, secret, files) in [
        ("npx a", "NPM_TOKEN", [".npmrc", "ca.pem", "work/.npmrc"]),
        (
            "uvx a",
            "UV_INDEX_OWN_PASSWORD",
            [".config/uv/uv.toml", ".netrc", "wheels"],
        ),
    ] {
        let host = Host::new();
        for file in files {
            write(host.path(file), "");
        }
        write(
            host.path(".npmrc"),
            "cafile = ~/ca.pem\n//own/:_authToken=${NPM_TOKEN}\n# a=${API_KEY}",
        );
        write(
            host.path(".config/uv/uv.toml"),
            &format!("find-links = [{:?}]", host.path("wheels")),
        );
        let copy = host.start(&host.packages(), line).await.unwrap();
        let step = host.steps.lock().remove(0);
        let secrets = step.env.iter().filter(|(_, value)| value == "secret");
        assert_eq!(secrets.map(|(name, _)| name).collect::<Vec<_>>(), [secret]);
        assert!(
            files
                .iter()
                .all(|file| step.read.contains(&host.path(file))),
            "{:?}",
            step.read
        );
        assert!(!step.read.contains(&host.path("")));
        assert_eq!(step.write, [copy.lease.cache(), copy.folder.clone()]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_folder_of_a_server_goes_once_it_is_neither_configured_nor_used() {
    let host = Host::new();
    let (parent, folder) = (host.path("packages"), host.path("packages/server"));
    remove_unconfigured(&parent, &[]).unwrap();
    let copy = host.start(&host.packages(), "npx a").await.unwrap();
    remove_unconfigured(&parent, &[]).unwrap();
    drop(copy);
    remove_unconfigured(&parent, std::slice::from_ref(&folder)).unwrap();
    assert_eq!(host.copies().await, 1);
    remove_unconfigured(&parent, &[]).unwrap();
    assert!(!folder.exists());
}
