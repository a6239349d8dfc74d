//! One flooder of each kind, beside an ordinary user.

mod instances;
mod sessions;
mod builtin;
