//! What the sandbox denied a process, as far as can be known, and which setting would allow it.
//!
//! The supervisor and the proxy know what they refuse. Landlock tells nobody, so a file is found
//! from the error that the process itself prints.

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use regex::Regex;

use super::files::{Access, FileAccess, Grant, resolve_links};

const MAX_NOTES: usize = 16;
/// How much of a text is searched for a denied path.
const MAX_TEXT: usize = 8 * 1024;

/// The words in which common runtimes report a denied file.
static DENIED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"EACCES|[Pp]ermission denied|AccessDenied|Cannot find module '/").ok()
});
const FAILED_LOOKUPS: [&str; 3] = [
    "EAI_AGAIN",
    "failure in name resolution",
    "not resolve host",
];
/// An absolute path, in quotes or ending at a space.
static PATH: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"['"`‘](/[^'"`’\\]+)|(?:^|[ (])(/[^ \s:,;'"\\)]+)"#).ok());

/// The denials of one process, as sentences for its operator.
pub struct Denials {
    /// The start of the lines that the supervisor writes among the process's stderr. It is random,
    /// so that the process cannot pass its own words off as the supervisor's.
    pub note_prefix: String,
    server: String,
    restricts_network: bool,
    files: FileAccess,
    grants: OnceLock<Vec<Grant>>,
    notes: Mutex<Vec<String>>,
}

impl Denials {
    pub fn new(server: &str, files: FileAccess, restricts_network: bool) -> Denials {
        Denials {
            note_prefix: format!("sandbox {}: ", hex::encode(crate::state::random::<8>())),
            restricts_network,
            server: server.to_owned(),
            files,
            grants: OnceLock::new(),
            notes: Mutex::default(),
        }
    }

    /// The latest denials, oldest first.
    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    /// Keeps a denial. The first few are logged as well.
    pub fn note(&self, note: &str) {
        let mut notes = self.notes.lock();
        if notes.iter().any(|known| known == note) {
            return;
        }
        if notes.len() < MAX_NOTES {
            tracing::warn!(server = self.server, cause = note, "denied by the sandbox");
        } else {
            notes.remove(0);
        }
        notes.push(note.to_owned());
    }

    /// Explains a process's error, if it is about something that the sandbox does not allow.
    pub fn explain(&self, error: &str) -> Option<String> {
        let error = &error[..error.floor_char_boundary(MAX_TEXT)];
        if self.restricts_network && FAILED_LOOKUPS.iter().any(|words| error.contains(words)) {
            let note = "with `network`, the sandbox lets no name be looked up; the program must use \
                        the proxy in HTTPS_PROXY, as Node does from version 22.21";
            return Some(note.into());
        }
        if error.contains("No module named") {
            return Some(format!(
                "the sandbox does not let Python import from {}, which also holds one of the \
                 gateway's own folders; give the server a folder of its own, or move `dataDir`",
                self.files.unlistable_folder()?.display()
            ));
        }
        DENIED.as_ref()?.find(error)?;
        let found = PATH.as_ref()?.captures_iter(error).take(4);
        let mut paths = found.filter_map(|found| found.get(1).or(found.get(2)));
        paths.find_map(|path| self.explain_path(&resolve_links(Path::new(path.as_str()))))
    }

    fn explain_path(&self, path: &Path) -> Option<String> {
        let grants = self.grants.get_or_init(|| self.files.grants());
        let allows = |access| grants.iter().any(|grant| grant.allows(path, access));
        let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
        // A shell puts its own path before the one that it could not open.
        if allows(Access::Write) || allows(Access::Read) && super::runtime::is_program(path) {
            return None;
        }
        let (shown, named) = (path.display(), existing.display());
        Some(if self.files.is_own(path) {
            let example = if path.to_string_lossy().contains("/server-memory/") {
                ", with `env: {MEMORY_FILE_PATH: \"${userDir}/memory.jsonl\"}`"
            } else {
                ""
            };
            format!(
                "the sandbox does not let it write {shown}, in the installed package that all \
                 users share; have it keep its data in `${{userDir}}`{example}"
            )
        } else if self.files.is_protected(path) {
            format!("the sandbox does not let it use {shown}, which is the gateway's own")
        } else if let Some(protected) = self.files.protected_in(existing).next() {
            format!(
                "the sandbox does not let it use {shown}, since {named} also holds the gateway's \
                 own {}; give the server a folder of its own",
                protected.display()
            )
        } else if existing == path && !allows(Access::Read) {
            format!(
                "the sandbox does not let it use {shown}; `sandbox: {{read: [{named}]}}` would \
                 allow reading, and `write` changes too"
            )
        } else {
            format!(
                "the sandbox does not let it write {shown}; `sandbox: {{write: [{named}]}}` would \
                 allow that"
            )
        })
    }
}

/// The sentence for a host and port that `network` does not list.
pub fn unlisted_host(host: &str) -> String {
    format!(
        "the sandbox does not let it reach {host}; `sandbox: {{network: [\"{host}\"]}}` would \
         allow that"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::GuardedPaths;

    #[test]
    fn a_runtimes_error_leads_to_the_line_that_would_allow_it() {
        let root = tempfile::tempdir().expect("a folder");
        let root = resolve_links(root.path());
        for folder in ["data/server-memory", "my docs", "manual", "mine"] {
            std::fs::create_dir_all(root.join(folder)).expect("created");
        }
        let mut files = FileAccess::new(GuardedPaths::new(&[root.join("data")], [].into_iter()));
        files.allow_own(&root.join("data/server-memory"), Access::Read);
        files.allow(&root.join("manual"), Access::Read);
        files.allow(&root.join("mine"), Access::Write);
        files.allow(&root, Access::List);
        let denials = Denials::new("files", files, true);
        let fill = |text: &str| text.replace("ROOT", &root.to_string_lossy());
        for (error, expected) in [
            (
                "failed to create directory `ROOT/manual/.venv`: Permission denied",
                "write: [ROOT/manual]",
            ),
            ("getaddrinfo EAI_AGAIN example.com", "must use the proxy"),
            (
                "ModuleNotFoundError: No module named 'helpers'",
                "move `dataDir`",
            ),
            (
                "EACCES: permission denied, scandir 'ROOT/my docs'",
                "read: [ROOT/my docs]",
            ),
            (
                "[Errno 13] Permission denied: 'ROOT/manual/a/b'",
                "write: [ROOT/manual]",
            ),
            (
                "open ROOT/data/secret: permission denied",
                "the gateway's own",
            ),
            ("touch: ROOT/new: Permission denied", "a folder of its own"),
            (
                "EACCES: open 'ROOT/data/server-memory/memory.jsonl'",
                "MEMORY_FILE_PATH",
            ),
        ] {
            let note = denials.explain(&fill(error)).expect(error);
            assert!(note.contains(&fill(expected)), "{note}");
        }
        for error in [
            "EACCES: open 'ROOT/mine/a'",
            "ENOENT: open 'ROOT/my docs/a'",
        ] {
            assert_eq!(denials.explain(&fill(error)), None);
        }
    }
}
