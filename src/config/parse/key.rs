//! The declaration of a setting: its name, the shape of its value, its default and its meaning.
//!
//! A section can only be asked for a declared key. The JSON Schema and the tables of
//! `docs/configuration.md` are generated from the same declarations.

/// One key of a section. [`keys!`] declares them.
#[derive(Clone, Copy)]
pub struct ConfigKey {
    pub name: &'static str,
    pub shape: Shape,
    /// The default as JSON, if it is one fixed value. It only documents what the reader does.
    pub default: Option<&'static str>,
    pub is_required: bool,
    /// The lines of its doc comment, which are Markdown for users.
    pub doc: &'static str,
}

impl ConfigKey {
    pub const fn required(mut self) -> ConfigKey {
        self.is_required = true;
        self
    }
}

/// The form of a key's value.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Flag,
    Count,
    Time,
    Size,
    /// Exactly this word.
    Word(&'static str),
    /// A text with a variable in it.
    Variable,
    /// One of these words, or a variable.
    Choice(&'static [&'static str]),
    List(&'static Shape),
    /// One value, or a list of them.
    OneOrMore(&'static Shape),
    /// A map whose keys are the user's own names.
    Named(&'static Shape),
    /// A map with the keys of all these groups.
    Section(&'static [&'static [ConfigKey]]),
    /// The shape, or nothing at all.
    Nullable(&'static Shape),
    AnyOf(&'static [Shape]),
    /// A section that needs at least one of these keys.
    NeedsAny(&'static [ConfigKey], &'static Shape),
    /// A section that needs exactly one of these keys.
    NeedsOne(&'static [ConfigKey], &'static Shape),
    /// A section that also accepts keys which match these regular expressions, and ignores them.
    Ignoring(&'static [&'static str], &'static Shape),
}

/// Declares modules with a constant for each key, and `ALL` for all of a module's keys.
///
/// A key is its doc comment and `CONSTANT = "name": Shape`, then optionally `= DEFAULT` in JSON or
/// `, required`, and a semicolon.
macro_rules! keys {
    ($($visibility:vis mod $module:ident {$(
        $(#[doc = $doc:literal])+
        $constant:ident = $name:literal: $shape:ident $(($($inner:tt)*))?
        $(= $default:tt)? $(, $required:ident)?;
    )+})+) => {$(
        #[allow(unused_imports)]
        $visibility mod $module {
            use strum::VariantNames;
            use super::*;
            use $crate::config::parse::key::{ConfigKey, Shape::*};

            $(pub const $constant: ConfigKey = ConfigKey {
                name: $name,
                shape: $shape $(($($inner)*))?,
                default: [$(Some(stringify!($default)),)? None][0],
                is_required: false,
                doc: concat!($($doc),+),
            } $(.$required())?;)+

            pub const ALL: &[ConfigKey] = &[$($constant),+];
        }
    )+};
}

pub(crate) use keys;
