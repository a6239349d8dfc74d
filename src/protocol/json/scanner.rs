//! Stepping through the members or items of one level of JSON, with each value checked and left raw.

use bytes::Bytes;

use super::{Key, Object, Raw, ScanError, skip};

/// The most members that an object may have to be opened. An opened member takes many times the
/// memory of its text.
pub(super) const MAX_MEMBERS: usize = if cfg!(fuzzing) { 12 } else { 100_000 };
/// The initial capacity of an object. It fits a result and what the gateway adds to it.
const TYPICAL_MEMBERS: usize = 6;

/// A cursor over JSON text in memory. The values that it yields are slices of that text.
pub struct Scanner<'a> {
    source: &'a Bytes,
    text: &'a str,
    at: usize,
    /// How many brackets are open.
    depth: usize,
    /// The most brackets that have been open at once.
    pub max_depth: usize,
}

impl<'a> Scanner<'a> {
    /// Scans `source` with `read`, and fails if anything but whitespace is left over.
    pub fn whole<T>(
        source: &'a Bytes,
        read: impl FnOnce(&mut Scanner<'a>) -> Result<T, ScanError>,
    ) -> Result<T, ScanError> {
        let text = simdutf8::basic::from_utf8(source).map_err(|_| ScanError::NotUtf8)?;
        let mut scanner = Scanner {
            source,
            text,
            at: 0,
            depth: 0,
            max_depth: 0,
        };
        let value = read(&mut scanner)?;
        scanner.peek().map_or(Ok(value), |_| {
            Err(ScanError::Expected("the end", scanner.at))
        })
    }

    /// The next byte that is not whitespace.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(*byte),
            }
        }
    }

    pub fn value(&mut self) -> Result<Raw, ScanError> {
        self.peek();
        let start = self.at;
        let skipped = skip::value(&mut self.text.as_bytes(), start)?;
        self.at = skipped.end;
        self.max_depth = self.max_depth.max(self.depth + skipped.depth);
        Ok(Raw::Memory(self.source.slice(start..self.at)))
    }

    pub fn object(&mut self) -> Result<Object, ScanError> {
        self.object_with(|scanner, _| scanner.value())
    }

    /// Scans an object, calling `value` to read what follows each key.
    pub fn object_with(
        &mut self,
        mut value: impl FnMut(&mut Self, &Key) -> Result<Raw, ScanError>,
    ) -> Result<Object, ScanError> {
        let mut object = Object::with_capacity(TYPICAL_MEMBERS);
        self.enter(b'{', "`{`")?;
        while self.has_next(b'}', object.is_empty())? {
            if object.len() == MAX_MEMBERS {
                return Err(ScanError::TooMany(MAX_MEMBERS, "members in an object"));
            }
            let key = self.key()?;
            self.expect(b':', "`:`")?;
            let value = value(self, &key)?;
            object.push(key, value);
        }
        Ok(object)
    }

    /// Scans an array of at most `limit` items.
    pub fn items(&mut self, limit: usize) -> Result<Vec<Raw>, ScanError> {
        let mut items = Vec::new();
        self.enter(b'[', "`[`")?;
        while self.has_next(b']', items.is_empty())? {
            if items.len() == limit {
                return Err(ScanError::TooMany(limit, "items in a batch"));
            }
            items.push(self.value()?);
        }
        Ok(items)
    }

    fn key(&mut self) -> Result<Key, ScanError> {
        if self.peek() != Some(b'"') {
            return Err(ScanError::Expected("a key", self.at));
        }
        let start = self.at;
        self.at = skip::string(&mut self.text.as_bytes(), start)?;
        let quoted = self.text.get(start..self.at).unwrap_or_default();
        Ok(Key::from_quoted(self.source, quoted))
    }

    fn enter(&mut self, bracket: u8, name: &'static str) -> Result<(), ScanError> {
        self.depth += 1;
        self.max_depth = self.max_depth.max(self.depth);
        self.expect(bracket, name)
    }

    fn has_next(&mut self, closing: u8, is_first: bool) -> Result<bool, ScanError> {
        if self.peek() == Some(closing) {
            self.at += 1;
            self.depth -= 1;
            return Ok(false);
        } else if !is_first {
            self.expect(b',', "`,` or a closing bracket")?;
        }
        Ok(true)
    }

    fn expect(&mut self, byte: u8, name: &'static str) -> Result<(), ScanError> {
        if self.peek() != Some(byte) {
            return Err(ScanError::Expected(name, self.at));
        }
        self.at += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use serde_json::Value;

    use super::*;

    const SAMPLE: [&str; 23] = [
        " ",
        "{",
        r#""a""#,
        ":",
        "1.10",
        ",",
        r#""n\u0061me""#,
        " : ",
        "[",
        "true",
        ",",
        "{}",
        "]",
        ",",
        "\n",
        r#""é\"""#,
        ":",
        "{",
        r#""id""#,
        ":",
        "null",
        "}",
        "}",
    ];
    const STRAYS: [&str; 14] = [
        "", "{", "}", "[", "]", ",", ":", "\"", "\\", "0", "\"\t\"", "nul", "\u{c}", "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]
        #[test]
        fn it_accepts_and_reads_what_serde_json_does(edits in prop::collection::vec((any::<Index>(), select(&STRAYS[..]), any::<bool>()), 0..3)) {
            let mut tokens = SAMPLE.to_vec();
            for (index, stray, replaces) in edits {
                let index = index.index(tokens.len());
                tokens.splice(index..index + usize::from(replaces), [stray]);
            }
            for text in [tokens.concat(), format!("[{0},{0}]", tokens.concat())] {
                let expected = serde_json::from_str::<Value>(&text).ok().filter(|value| value.is_object() || value.is_array());
                let raw = Raw::Memory(text.clone().into());
                let rebuilt = raw.object().map(|object| object.to_raw()).or_else(|| raw.items().map(Raw::array));
                prop_assert_eq!(rebuilt.map(|raw| raw.parse::<Value>().unwrap()), expected, "{}", text);
            }
        }
    }
}
