//! Parses configuration files and reads values from them, whatever the settings mean.
//!
//! `document` turns each format into one kind of tree. `reader` and `section` walk the trees of all
//! files at once and collect diagnostics, and `key` declares what a section may have. The other
//! modules each parse one kind of value.

pub mod address;
mod document;
pub mod env_file;
pub mod key;
mod reader;
mod section;
mod stamp;
pub mod values;
pub mod variables;

pub use self::document::{ConfigDocument, MapEntry, Node, NodeValue};
pub(crate) use self::key::{ConfigKey, Shape, keys};
pub use self::reader::{ConfigReader, Field, MissingInput, MissingInputs};
pub use self::section::{COMMENT_KEYS, ConfigSection};
pub use self::stamp::FileStamp;
pub use self::variables::{Environment, Segment, Template};
