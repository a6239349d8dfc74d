//! One flooder of each kind, beside an ordinary user.

mod strangers;
