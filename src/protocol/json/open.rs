//! The methods that open a raw object or array one level, with the scanner.

use bytes::Bytes;

use super::{Object, Raw, Scanner};

impl Raw {
    pub fn object(&self) -> Option<Object> {
        Object::parse(self.bytes()?)
    }

    /// The items of an array, each still raw.
    pub fn items(&self) -> Option<Vec<Raw>> {
        Scanner::whole(self.bytes()?, |scanner| scanner.items(usize::MAX)).ok()
    }
}

impl Object {
    /// Opens an object. Gives `None` for any other text, and for an object with too many members.
    pub fn parse(source: &Bytes) -> Option<Object> {
        if source == "{}" {
            return Some(Object::new());
        }
        Scanner::whole(source, Scanner::object).ok()
    }

    pub fn object(&self, name: &str) -> Option<Object> {
        self.get(name)?.object()
    }

    /// Changes the member `name` if it is an object, or adds one if it is missing or null.
    pub fn edit(&mut self, name: &'static str, change: impl FnOnce(&mut Object)) {
        let inner = self.get_non_null(name);
        if let Some(mut inner) = inner.map_or(Some(Object::new()), Raw::object) {
            change(&mut inner);
            self.set(name, inner.to_raw());
        }
    }
}
