//! The configuration: its settings, and how files become them.
//!
//! From the bottom up: `model` has the loaded settings, and `secrets` decides which values are
//! secret. `parse` reads values from files, and `clients` translates other clients' files.
//! `settings` declares, reads and checks each section, `schema` describes them as JSON Schema, and
//! `import` writes a configuration.

mod clients;
mod data_dir;
mod diagnostic;
mod endpoint;
mod import;
mod model;
mod parse;
mod schema;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;

use secrecy::SecretString;

pub use self::clients::ClientApp;
pub use self::data_dir::data_dir;
pub use self::diagnostic::ConfigError;
pub use self::endpoint::ClientEndpoint;
pub use self::import::{Import, Imported};
pub use self::model::*;
pub use self::parse::address::path_prefix;
use self::parse::{ConfigDocument, ConfigReader, ConfigSection, Environment};
pub use self::parse::{FileStamp, MissingInput, MissingInputs};
pub use self::schema::schema;
pub use self::secrets::{mask_credentials, sounds_secret};
pub use self::settings::default_data_dir;
use self::settings::{auth, include, server};

/// Reads and checks the configuration, with variables from the process's environment.
pub fn load(sources: &Sources) -> Result<Config, ConfigError> {
    load_in(sources, Environment::from_process())
}

/// The result of a load, with what a running gateway needs even if the load failed.
pub struct Loaded {
    pub config: Result<Config, ConfigError>,
    /// The API keys of `auth`, or `None` if an error leaves them in doubt.
    pub keys: Option<Vec<ApiKey>>,
    /// The state of every file that was read or found missing, taken just before the read.
    pub stamps: Vec<FileStamp>,
}

/// Like [`load`], and also returns what a reload needs.
pub fn load_stamped(sources: &Sources) -> Loaded {
    let environment = Environment::from_process();
    let documents = open_all(sources, &environment);
    let config = read_all(&documents, sources, &environment);
    let stamps = documents.iter().flat_map(|file| file.stamps.take());
    Loaded {
        config,
        keys: keys(&documents[..sources.files.len()], &environment),
        stamps: stamps.collect(),
    }
}

/// Reads the API keys alone, so that a revocation holds even if other settings have errors.
fn keys(named: &[ConfigDocument], environment: &Environment) -> Option<Vec<ApiKey>> {
    let reader = ConfigReader::new(named, environment);
    let keys = auth::keys(ConfigSection::top_level(&reader).get(settings::key::AUTH)?)?;
    (reader.all_files_parsed() && reader.into_diagnostics().is_empty()).then_some(keys)
}

/// Like [`load`], except that a variable or file which only a server's entry lacks is no error.
pub fn load_leniently(sources: &Sources) -> Result<(Config, MissingInputs), ConfigError> {
    let environment = Environment::from_process();
    let documents = open_all(sources, &environment);
    let mut reader = ConfigReader::new(&documents, &environment);
    reader.missing = Some(Default::default());
    let config = settings::read(&reader, sources);
    let missing = reader.missing.take().unwrap_or_default().into_inner();
    Ok((reader.finish(config)?, missing))
}

/// The configuration of `trunkline stdio --url`: the defaults, and one server named `remote`.
pub fn bridge(url: &str, bearer: Option<SecretString>) -> Result<Config, ConfigError> {
    of_one_server(|reader| server::for_bridge(reader, url, bearer))
}

/// The configuration of `trunkline doctor URL`: the defaults, and one server with its defaults.
pub fn of_url(url: &str, bearer: Option<SecretString>) -> Result<Config, ConfigError> {
    of_one_server(|reader| server::at_url(reader, "the URL", url, bearer))
}

fn of_one_server(
    server: impl FnOnce(&ConfigReader) -> Option<ServerConfig>,
) -> Result<Config, ConfigError> {
    let environment = Environment::from_process();
    let reader = ConfigReader::new(&[], &environment);
    let mut config = settings::read(&reader, &Sources::default());
    config.servers.extend(server(&reader));
    reader.finish(config)
}

fn open_all(sources: &Sources, environment: &Environment) -> Vec<ConfigDocument> {
    let mut documents = ConfigDocument::open_all(&sources.files);
    let included = include::open(&ConfigReader::new(&documents, environment), documents.len());
    documents.extend(included);
    documents
}

fn load_in(sources: &Sources, environment: Environment) -> Result<Config, ConfigError> {
    read_all(&open_all(sources, &environment), sources, &environment)
}

fn read_all(
    documents: &[ConfigDocument],
    sources: &Sources,
    environment: &Environment,
) -> Result<Config, ConfigError> {
    let reader = ConfigReader::new(documents, environment);
    reader.finish(settings::read(&reader, sources))
}
