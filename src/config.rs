//! The configuration: its settings, and how files become them.

mod settings;

pub use settings::*;
