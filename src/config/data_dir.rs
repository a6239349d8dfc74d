//! Finds the data folder alone, for commands that must reach the gateway even if its files are
//! broken.

use std::path::PathBuf;

use regex::Regex;

use super::diagnostic::{ConfigError, Location};
use super::parse::{ConfigDocument, ConfigReader, ConfigSection, Environment, MapEntry, Node};
use super::settings::{self, default_data_dir};
use super::{Sources, load};

/// A line that sets `dataDir`, in any of the formats.
const SETTING: &str = r#"(?m)^[ \t{]*["']?dataDir["']? *[:=] *["']?([^"',#\n]+)"#;

/// Returns the data folder. `in_use` is the folder of a gateway that started from these files,
/// which may have been edited since; it is used unless the files can be parsed and name a folder.
pub fn data_dir(sources: &Sources, in_use: Option<PathBuf>) -> Result<PathBuf, ConfigError> {
    let mut documents = ConfigDocument::open_all(&sources.files);
    if in_use.is_none() {
        // The gateway may be another account's, whose record this one cannot find.
        for document in documents.iter_mut().filter(|one| one.root.is_none()) {
            document.root = scrape_data_dir(&document.text);
        }
    }
    let environment = Environment::from_process();
    let reader = ConfigReader::new(&documents, &environment);
    let read = match ConfigSection::top_level(&reader).get(settings::key::DATA_DIR) {
        Some(field) => field.path(),
        None => in_use.clone().or_else(default_data_dir),
    };
    match read.filter(|_| reader.all_files_parsed()).or(in_use) {
        Some(folder) => Ok(folder),
        None => load(sources).map(|config| config.data_dir),
    }
}

/// Builds a tree with only the `dataDir` that is found in a text that cannot be parsed.
fn scrape_data_dir(text: &str) -> Option<Node> {
    let found = Regex::new(SETTING).ok()?.captures(text)?;
    let location = Location::Named("dataDir");
    let entry = MapEntry::new("dataDir", location, found[1].trim());
    Some(Node::new(location, vec![entry]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_from_a_file_with_a_syntax_error_in_any_format() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a.yaml", "# dataDir: old\nx: [\ndataDir: my data # here\n"),
            ("a.json", "{\n  \"dataDir\": \"my data\",\n  \"x\": [\n"),
            ("a.toml", "dataDir = 'my data'\nx = [\n"),
        ] {
            let file = folder.path().join(name);
            std::fs::write(&file, text).unwrap();
            let sources = Sources {
                files: vec![file],
                ..Sources::default()
            };
            let found = |in_use| data_dir(&sources, in_use).ok();
            assert_eq!(found(None), Some(folder.path().join("my data")), "{name}");
            assert_eq!(found(Some("/used".into())), Some("/used".into()), "{name}");
        }
    }
}
