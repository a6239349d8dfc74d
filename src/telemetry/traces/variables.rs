//! Parses the values of `OTEL_*` variables, and keeps track of those that are ignored.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use itertools::Itertools;
use percent_encoding::percent_decode_str;

const MAX_MILLISECONDS: u64 = 86_400_000;

/// The `OTEL_*` variables of an environment. Reading one takes it out of `unread`.
pub struct OtelVariables {
    unread: BTreeMap<String, OsString>,
    /// The variables that have no effect, each with the cause.
    pub ignored: BTreeMap<String, String>,
}

impl OtelVariables {
    /// Collects the variables. An empty one counts as unset, as OpenTelemetry specifies.
    pub fn new(all: impl Iterator<Item = (OsString, OsString)>) -> OtelVariables {
        let named = all.filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let is_set = |value: &OsString| !value.as_encoded_bytes().trim_ascii().is_empty();
        OtelVariables {
            unread: named
                .filter(|(name, value)| name.starts_with("OTEL_") && is_set(value))
                .collect(),
            ignored: BTreeMap::new(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    /// Ignores, as unsupported, the unread variables whose names `select` accepts.
    pub fn ignore_unread(&mut self, select: impl Fn(&str) -> bool) {
        for (name, _) in self.unread.extract_if(.., |name, _| select(name)) {
            self.ignored.insert(name, "it is not supported".into());
        }
    }

    /// Reads a variable. If `parse` fails, with what the value must be, the variable is ignored. The
    /// cause never quotes the value, which may be a secret.
    pub fn read<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let value = self.unread.remove(name)?;
        let text = value.to_str().ok_or_else(|| "UTF-8".to_owned());
        let parsed = text.and_then(|text| parse(text.trim()));
        if let Err(expected) = &parsed {
            self.ignored
                .insert(name.into(), format!("it must be {expected}"));
        }
        parsed.ok()
    }

    /// Reads a setting of the exporter, for which the variable for traces overrides that for all signals.
    pub fn read_otlp<T>(
        &mut self,
        setting: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let own = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
        let general = format!("OTEL_EXPORTER_OTLP_{setting}");
        if !self.has(&own) {
            return self.read(&general, parse);
        }
        self.unread.remove(&general);
        self.read(&own, parse)
    }
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = choices.iter().map(|(name, _)| name).format(", ");
        Ok(chosen.ok_or_else(|| format!("one of: {names}"))?.1)
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    choice(&[("true", true), ("false", false)])(text)
}

pub fn number(max: usize) -> impl Fn(&str) -> Result<usize, String> {
    move |text| match text.parse() {
        Ok(number) if (1..=max).contains(&number) => Ok(number),
        _ => Err(format!("a whole number from 1 to {max}")),
    }
}

pub fn milliseconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(number @ ..=MAX_MILLISECONDS) => Ok(Duration::from_millis(number)),
        _ => Err(format!(
            "a number of milliseconds, up to {MAX_MILLISECONDS}"
        )),
    }
}

/// Parses a timeout in milliseconds, where 0 means no limit.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    milliseconds(text).map(|limit| match limit {
        Duration::ZERO => Duration::from_millis(MAX_MILLISECONDS),
        limit => limit,
    })
}

/// Parses a percent-encoded list like `name=value,name=value`.
pub fn pairs(text: &str) -> Result<Vec<(String, String)>, String> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    let pair = |member: &str| {
        let (key, value) = member.split_once('=')?;
        decode(key)
            .filter(|key: &String| !key.is_empty())
            .zip(decode(value))
    };
    let members = text.split(',').filter(|member| !member.trim().is_empty());
    let pairs: Option<_> = members.map(pair).collect();
    pairs.ok_or_else(|| "a list like `name=value,name=value`, with values percent-encoded".into())
}
