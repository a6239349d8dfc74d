//! Walks the files' trees. Whatever cannot be read is recorded as a diagnostic and comes back as
//! `None` or empty, so that reading goes on and one run finds every error.

mod field;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, HashMap};

pub use self::field::Field;
use super::document::ConfigDocument;
use super::variables::Environment;
use crate::config::diagnostic::{ConfigError, Diagnostic, Location};
use crate::config::model::Config;
use crate::config::secrets::SecretSet;

/// The variables and files that a server's entry needs and this machine lacks. A gateway refuses to
/// start without them; `doctor` reports that one server and tests the others.
pub struct MissingInput {
    pub unset_variables: BTreeSet<String>,
    pub errors: ConfigError,
}

/// What is missing, by server name. These servers' settings are incomplete, so none may be started.
pub type MissingInputs = HashMap<String, MissingInput>;

/// The files of one load, and the diagnostics and secrets that were found in them so far.
pub struct ConfigReader<'a> {
    pub documents: &'a [ConfigDocument],
    pub environment: &'a Environment,
    diagnostics: RefCell<Vec<Diagnostic>>,
    sensitive: RefCell<SecretSet>,
    unset_variables: RefCell<BTreeSet<String>>,
    /// What each server lacks. With it the reader is lenient: a server's missing variable or file
    /// does not fail the load.
    pub missing: Option<RefCell<MissingInputs>>,
}

impl<'a> ConfigReader<'a> {
    pub fn new(documents: &'a [ConfigDocument], environment: &'a Environment) -> Self {
        let diagnostics = documents.iter().flat_map(|file| file.diagnostics.clone());
        ConfigReader {
            documents,
            environment,
            diagnostics: RefCell::new(diagnostics.collect()),
            sensitive: RefCell::default(),
            unset_variables: RefCell::default(),
            missing: None,
        }
    }

    /// Reads a server's entry. A lenient reader sets aside the errors that an inactive entry would
    /// not have, which are those about missing variables and files.
    pub fn read_entry<'f, T>(&self, entry: Field<'f>, read: impl Fn(Field<'f>) -> T) -> T {
        let Some(missing) = &self.missing else {
            return read(entry);
        };
        read(entry.inactive());
        let earlier = self.diagnostics.take();
        self.unset_variables.take();
        let server = read(entry);
        let own = self.diagnostics.replace(earlier);
        if !own.is_empty() {
            let needs = MissingInput {
                unset_variables: self.unset_variables.take(),
                errors: ConfigDocument::locate(self.documents, own),
            };
            missing.borrow_mut().insert(entry.name.to_owned(), needs);
        }
        server
    }

    /// The top level of each `-c` file.
    pub fn roots(&self) -> impl Iterator<Item = Field<'_>> {
        let named = self.documents.iter().filter(|file| !file.is_included);
        named.filter_map(|file| Field::root(self, file))
    }

    /// The entries of the servers in the included files.
    pub fn included_servers(&self) -> impl Iterator<Item = Field<'_>> {
        let included = self.documents.iter().filter(|file| file.is_included);
        let maps = included.filter_map(|file| Field::root(self, file)?.entries());
        maps.flatten()
    }

    /// Whether every file was parsed. If not, what seems to be missing may be in the broken one.
    pub fn all_files_parsed(&self) -> bool {
        self.documents.iter().all(|file| file.root.is_some())
    }

    pub fn report(&self, location: Location, cause: impl Into<String>) {
        self.diagnostics.borrow_mut().push(location.error(cause));
    }

    pub fn sensitive(&self) -> RefMut<'_, SecretSet> {
        self.sensitive.borrow_mut()
    }

    pub fn finish(&self, mut config: Config) -> Result<Config, ConfigError> {
        config.sensitive = self.sensitive.take().longest_first();
        self.checked(config)
    }

    /// Returns `value`, unless there was an error.
    pub fn checked<T>(&self, value: T) -> Result<T, ConfigError> {
        match self.diagnostics.take() {
            diagnostics if diagnostics.is_empty() => Ok(value),
            diagnostics => Err(ConfigDocument::locate(self.documents, diagnostics)),
        }
    }

    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        self.diagnostics.into_inner()
    }
}
