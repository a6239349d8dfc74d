//! One flooder of each kind, beside an ordinary user.

mod builtin;
mod instances;
mod sessions;
mod strangers;
