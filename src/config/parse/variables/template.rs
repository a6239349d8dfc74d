//! A value as text and variables, for rewriting it without expanding it.

use std::fmt;

use super::{Reference, USER_DIR_NAME};

/// Stands for a `$` right before a variable, where `$${` would be read as an escape.
const DOLLAR: &str = "${TRUNKLINE_DOLLAR:-$}";

/// A value as a sequence of literal text and variables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Segment>);

/// Literal text, or a variable with its default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Text(String),
    Variable(String, Option<Template>),
}

impl Template {
    pub fn text(text: &str) -> Template {
        Template::from_iter([Segment::Text(text.to_owned())])
    }

    /// Writes literal text in the configuration's own syntax.
    pub fn escape(text: &str) -> String {
        text.replace("${", "$${")
    }

    pub fn variable(name: &str) -> Template {
        Template(vec![Segment::Variable(name.to_owned(), None)])
    }

    /// Reads the configuration's own syntax. A `${` that starts no variable is text.
    pub fn parse(mut written: &str) -> Template {
        let mut template = Template::default();
        while let Some((before, after)) = written.split_once("${") {
            let (before, variable) = match before.strip_suffix('$') {
                Some(unescaped) => (unescaped, None),
                None => (before, Template::leading_variable(after)),
            };
            let (segment, rest) = variable.unwrap_or((Template::text("${"), after));
            template.extend(Template::text(before).into_iter().chain(segment));
            written = rest;
        }
        template.extend([Segment::Text(written.into())]);
        template
    }

    /// The variable that follows a `${`, and the text after its `}`.
    pub fn leading_variable(text: &str) -> Option<(Template, &str)> {
        let (reference, rest) = Reference::parse(text)?;
        let default = reference.default.map(Template::parse);
        // Without its prefix, a variable of this name would become the user's folder.
        let needs_prefix = reference.name == USER_DIR_NAME && !reference.is_user_dir;
        let prefix = if needs_prefix { "env:" } else { "" };
        let variable = Segment::Variable(format!("{prefix}{}", reference.name), default);
        Some((Template(vec![variable]), rest))
    }

    pub fn segments(&self) -> &[Segment] {
        &self.0
    }

    /// The text, if there is no variable in it.
    pub fn plain(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Segment::Text(text)] => Some(text),
            _ => None,
        }
    }
}

impl Extend<Segment> for Template {
    fn extend<I: IntoIterator<Item = Segment>>(&mut self, segments: I) {
        for segment in segments {
            match (self.0.last_mut(), segment) {
                (_, Segment::Text(text)) if text.is_empty() => {}
                (Some(Segment::Text(last)), Segment::Text(text)) => last.push_str(&text),
                (_, segment) => self.0.push(segment),
            }
        }
    }
}

impl FromIterator<Segment> for Template {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        let mut template = Template::default();
        template.extend(segments);
        template
    }
}

impl IntoIterator for Template {
    type Item = Segment;
    type IntoIter = std::vec::IntoIter<Segment>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Writes the template in the configuration's own syntax.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (at, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Text(text) if at + 1 < self.0.len() => {
                    let start = text.trim_end_matches('$');
                    let dollars = DOLLAR.repeat(text.len() - start.len());
                    write!(f, "{}{dollars}", Template::escape(start))?
                }
                Segment::Text(text) => f.write_str(&Template::escape(text))?,
                Segment::Variable(name, None) => write!(f, "${{{name}}}")?,
                Segment::Variable(name, Some(default)) => write!(f, "${{{name}:-{default}}}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::parse::variables::{Environment, expand};

    #[test]
    fn a_variable_called_user_dir_stays_a_variable() {
        let written = "${env:userDir} ${userDir}";
        assert_eq!(Template::parse(written).to_string(), written);
    }

    proptest! {
        #[test]
        fn any_text_around_a_variable_expands_to_itself(before in "[$a{}:-]{0,6}", after in "[$a{}:-]{0,6}") {
            let segments = [Template::text(&before), Template::variable("V"), Template::text(&after)];
            let written = Template::from_iter(segments.into_iter().flatten()).to_string();
            for written in [Template::parse(&written).to_string(), written] {
                let (expanded, errors) = expand(&written, &Environment::from_iter([("V", "v")]), |_, _| ());
                prop_assert!(errors.is_empty());
                prop_assert_eq!(expanded, format!("{before}v{after}"));
            }
        }
    }
}
