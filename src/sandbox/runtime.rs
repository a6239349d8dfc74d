//! What a program needs in order to run: the system, its own code, and its interpreter.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use super::files::{Access, FileAccess};

/// What every process may read. Chromium needs all of `/proc`, where Landlock itself keeps other
/// processes' memory, environment and open files closed.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /snap /proc /opt/google \
    /opt/microsoft /sys/devices/system /sys/fs/cgroup /sys/kernel/mm /var/cache/fontconfig \
    /var/lib/ca-certificates /run/systemd/resolve /run/resolvconf /etc/ssl/certs /etc/ssl/cert.pem \
    /etc/ssl/openssl.cnf /etc/pki/ca-trust /etc/pki/java /etc/pki/tls/certs /etc/pki/tls/openssl.cnf \
    /etc/ssh/ssh_config /etc/ssh/ssh_config.d /etc/ssh/ssh_known_hosts /etc/opt/chrome";
/// The entries of `/etc` that every process may read. The rest may be anybody's secrets.
const ETC: &str = "ld.so.* ld-musl-* alternatives passwd group nsswitch.conf host.conf hosts \
    hostname resolv.conf gai.conf services protocols localtime timezone locale.* *-release *_version \
    mime.types magic ca-certificates* crypto-policies gnutls fonts terminfo profile profile.d \
    bash.bashrc shells inputrc gitconfig gitattributes python* java* perl php chromium* firefox* \
    ImageMagick* papersize";
const DEVICES: &str = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty";
/// The variables that name certificates to trust.
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT";
/// What an installation or a version manager keeps beside its `bin` or `shims`. The folder above
/// `bin` is not granted whole, since it may be a home or hold credentials, as `~/.cargo` does.
const INSTALLATION: &str = "bin lib lib64 libexec include pyvenv.cfg ssl conf opt Cellar version \
    versions installs plugins *.d";
/// Files that mark the top folder of a project.
const MANIFESTS: &str = "package.json deno.json pyproject.toml setup.py requirements.txt Gemfile \
    composer.json";
const CODE: &str = "*.js *.mjs *.cjs *.ts *.mts *.py *.pyz *.rb *.php *.pl *.sh *.jar *.dll *.so \
    *.so.* *.node *.wasm *.deps.json *.runtimeconfig.json";

fn is_named(path: &Path, globs: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (globs.split_whitespace()).any(|glob| WildMatch::new(glob).matches(&name))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The entries of a folder whose names match one of the globs.
fn entries_named(folder: &Path, globs: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let globs: Vec<_> = globs.split_whitespace().map(WildMatch::new).collect();
    entries(folder).filter(move |path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        globs.iter().any(|glob| glob.matches(&name))
    })
}

fn is_executable(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The start of a file, or nothing if it is no regular file.
fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(1024).read_to_end(&mut head));
    }
    head
}

/// Whether a path names a script or an executable. The mode alone does not tell, since on some file
/// systems every file has it.
pub fn is_program(path: &Path) -> bool {
    let has_magic = || {
        matches!(
            head(path)[..],
            [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F', ..]
        )
    };
    path.is_file() && is_named(path, CODE) || is_executable(path) && has_magic()
}

/// Whether a folder holds more than one program's files: a home, a folder above one, or a place for
/// temporary files.
fn is_home_or_temp(folder: &Path) -> bool {
    let own_home = dirs::home_dir().and_then(|home| home.canonicalize().ok());
    own_home.is_some_and(|home| home.starts_with(folder))
        || folder.parent().is_none_or(|parent| parent == "/home")
        || folder == std::env::temp_dir()
        || ["/root", "/home", "/tmp", "/var/tmp"].contains(&&*folder.to_string_lossy())
}

/// Grants the system, `program` and `scripts`, each with its runtime. Returns where `program` is.
pub fn allow<'a>(
    files: &mut FileAccess,
    program: &str,
    scripts: impl Iterator<Item = &'a Path>,
    env: &[(OsString, OsString)],
) -> io::Result<PathBuf> {
    let variable = |name: &str| Some(&*env.iter().rfind(|(other, _)| other == name)?.1);
    let system = SYSTEM.split_whitespace().map(PathBuf::from);
    let certificates = CERTIFICATES.split_whitespace().filter_map(variable);
    let etc = entries_named(Path::new("/etc"), ETC);
    for path in system.chain(etc).chain(certificates.map(PathBuf::from)) {
        files.allow(&path, Access::Read);
    }
    for device in DEVICES.split_whitespace() {
        files.allow(Path::new(device), Access::Write);
    }
    let search_path = variable("PATH").unwrap_or(OsStr::new("/bin:/usr/bin"));
    let mut runtime = Runtime {
        files,
        search_path: std::env::split_paths(search_path).collect(),
        seen: HashSet::new(),
    };
    // A server may run any program on its `PATH`, as the git server runs `git`.
    for folder in runtime.search_path.clone() {
        runtime.allow_installation(&folder);
    }
    let program = runtime.find(program).ok_or(io::ErrorKind::NotFound)?;
    runtime.allow_program(&program);
    scripts.for_each(|script| runtime.allow_program(script));
    Ok(program)
}

/// Follows programs to their code and their interpreters, and grants those for reading.
struct Runtime<'a> {
    files: &'a mut FileAccess,
    search_path: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Runtime<'_> {
    fn find(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return Some(PathBuf::from(program)).filter(|path| path.exists());
        }
        let mut candidates = self.search_path.iter().map(|folder| folder.join(program));
        candidates.find(|path| path.is_absolute() && is_executable(path))
    }

    fn allow_all(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.files.allow(&path, Access::Read);
        }
    }

    fn allow_program(&mut self, path: &Path) {
        let Some(target) = self.files.resolve_trusted(path) else {
            return;
        };
        // A virtual environment is known by where its link to the interpreter is.
        for folder in [path, &target].into_iter().filter_map(Path::parent) {
            self.allow_installation(folder);
        }
        if !self.seen.insert(target.clone()) {
            return;
        }
        self.files.allow(&target, Access::Read);
        // An installed package wrote its own `#!` line, so that is not trusted to name what it needs.
        if self.files.is_own(&target) {
            let interpreters = ["node", "python3"].map(|name| self.find(name));
            return (interpreters.iter().flatten()).for_each(|path| self.allow_program(path));
        }
        if target.is_dir() {
            // A project's interpreter is that of its virtual environment, if it has one.
            return self.allow_program(&target.join(".venv/bin/python"));
        }
        let head = head(&target);
        let shebang = String::from_utf8_lossy(&head);
        let shebang = shebang.lines().next().unwrap_or("").strip_prefix("#!");
        let words = shebang.unwrap_or("").split_whitespace();
        // If users can rewrite a script, it may choose only among the programs on the `PATH`.
        let is_writable = self.files.is_writable(&target);
        let words =
            words.filter(|word| !(word.starts_with('-') || is_writable && word.contains('/')));
        for interpreter in words.take(2) {
            if let Some(interpreter) = self.find(interpreter).filter(|it| is_executable(it)) {
                self.allow_program(&interpreter);
            }
        }
        if !target.starts_with("/usr") {
            self.allow_code(&target, shebang.is_some() || is_named(&target, CODE));
        }
    }

    /// Grants a folder of programs, with what their installation keeps beside it.
    fn allow_installation(&mut self, folder: &Path) {
        let Some(folder) = self.files.resolve_trusted(folder) else {
            return;
        };
        let is_new = !self.files.is_own(&folder) && self.seen.insert(folder.clone());
        let prefix = folder.parent().filter(|_| is_named(&folder, "bin shims"));
        let Some(prefix) = prefix.filter(|_| is_new) else {
            return;
        };
        self.files.allow(&folder, Access::Read);
        if is_home_or_temp(prefix) {
            return;
        }
        self.allow_all(entries_named(prefix, INSTALLATION));
        if !prefix.ends_with(".local") {
            self.allow_all([prefix.join("share")]);
        }
        let settings = head(&prefix.join("pyvenv.cfg"));
        let settings = String::from_utf8_lossy(&settings);
        if let Some(base) = settings.lines().find_map(|it| it.strip_prefix("home = ")) {
            if !self.files.is_writable(prefix) {
                self.allow_installation(Path::new(base));
            }
            self.allow_all(self.project_of(prefix));
        }
    }

    /// Grants what a program may load: its project if it is a script in one, or else the code that
    /// is beside it.
    fn allow_code(&mut self, program: &Path, is_script: bool) {
        let folder = program.parent().unwrap_or(program);
        if is_script {
            // Node looks for these in every folder above a script.
            let names = ["node_modules", "package.json"];
            let above = folder.ancestors();
            self.allow_all(above.flat_map(|folder| names.map(|name| folder.join(name))));
        }
        if let Some(project) = self.project_of(folder).filter(|_| is_script) {
            return self.files.allow(&project, Access::Read);
        }
        let libraries = if is_script { CODE } else { "*.so *.so.*" };
        let packages = entries(folder).filter(|it| is_script && it.join("__init__.py").exists());
        let beside: Vec<_> = entries_named(folder, libraries).chain(packages).collect();
        // Python lists a folder in order to import from it.
        if beside.len() > 1 && is_named(program, "*.py") && !is_home_or_temp(folder) {
            self.files.allow(folder, Access::List);
        }
        self.allow_all(beside);
    }

    /// The nearest folder, from this one upward, that has a project's manifest. If that also holds
    /// the gateway's or another server's files, it is only as much of the way there as holds none.
    fn project_of(&self, folder: &Path) -> Option<PathBuf> {
        let has_manifest = |folder: &&Path| {
            (MANIFESTS.split_whitespace()).any(|manifest| folder.join(manifest).exists())
        };
        let mut above = folder.ancestors().take_while(|it| !is_home_or_temp(it));
        let project = above.find(has_manifest)?;
        let within = folder.ancestors().take_while(|it| it.starts_with(project));
        let within = within.take_while(|it| !self.files.holds_others_files(it));
        within.last().map(Path::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{GuardedPaths, resolve_links};

    /// Checks which of the `tree`'s files a process may read. Each line of it is a path, its text
    /// after a colon, and a `!` before it if it must stay closed. The first is the program.
    fn check(tree: &[&str]) {
        let root = tempfile::tempdir().expect("a folder");
        let root = resolve_links(root.path());
        let parse = |line: &&str| {
            let (path, text) = line.split_once(": ").unwrap_or((line, ""));
            let file = root.join(path.trim_start_matches('!'));
            let text = text.replace("ROOT", &root.to_string_lossy());
            std::fs::create_dir_all(file.parent().expect("a parent")).expect("created");
            std::fs::write(&file, text).expect("written");
            std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)).expect("changed");
            (file, !path.starts_with('!'))
        };
        let tree: Vec<_> = tree.iter().map(parse).collect();
        let guarded = GuardedPaths::new(
            &[root.join("team/trunkline.yaml")],
            [root.join("app/theirs")].into_iter(),
        );
        let env = [("PATH".into(), root.join("node/bin").into())];
        let (mut files, program) = (FileAccess::new(guarded), tree[0].0.to_string_lossy());
        allow(&mut files, &program, [].into_iter(), &env).expect("found");
        let grants = files.grants();
        for (file, is_readable) in &tree {
            let is_granted = grants.iter().any(|it| it.allows(file, Access::Read));
            assert_eq!(is_granted, *is_readable, "{}", file.display());
            assert!(!grants.iter().any(|it| it.allows(file, Access::Write)));
        }
    }

    #[test]
    fn a_script_has_its_project_its_modules_and_its_interpreter() {
        check(&[
            "repo/server/dist/index.js: #!/usr/bin/env node",
            "repo/server/package.json",
            "repo/server/assets/page.html",
            "repo/node_modules/zod/index.js",
            "!repo/other/secret",
            "node/bin/node",
            "node/lib/node_modules/npm/index.js",
            "!node/credentials.toml",
        ]);
    }

    #[test]
    fn a_script_outside_a_project_has_only_the_code_beside_it() {
        check(&[
            "srv/server.py",
            "srv/helpers.py",
            "srv/package/__init__.py",
            "!srv/notes.txt",
            "!srv/other/data.json",
        ]);
    }

    #[test]
    fn a_folder_with_the_gateways_or_another_servers_files_is_no_project() {
        check(&["team/server.py", "!team/requirements.txt", "!team/.env"]);
        check(&[
            "team/dist/index.js",
            "team/dist/tools/a.js",
            "team/package.json",
            "!team/.env",
        ]);
        check(&[
            "app/server.py",
            "!app/pyproject.toml",
            "!app/theirs/salaries",
        ]);
    }

    #[test]
    fn a_virtual_environment_leads_to_its_python() {
        check(&[
            "venv/bin/server: #!ROOT/venv/bin/python",
            "venv/bin/python",
            "venv/pyvenv.cfg: home = ROOT/.local/bin",
            "venv/lib/site-packages/server.py",
            ".local/bin/python3",
            ".local/lib/os.py",
            "!.local/share/keyrings/login",
        ]);
    }
}
