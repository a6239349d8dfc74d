//! The namespaces of the store.

/// A kind of stored value, with its own keys.
///
/// Its name is part of stored keys and sealed values, so renaming a variant loses its entries.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Space {
    Sessions,
    Listings,
    Pins,
    Approvals,
    Browsers,
    SignIns,
    Grants,
    Credentials,
    Locks,
    Replicas,
    Homes,
    Instances,
    Passes,
    Allowances,
    GroupsClaims,
    Configurations,
}

impl Space {
    /// The spaces of the vault.
    pub const SEALED: &[Space] = &[
        Space::Credentials,
        Space::Browsers,
        Space::SignIns,
        Space::Grants,
        Space::Passes,
        Space::GroupsClaims,
    ];

    /// The spaces that are copied when a gateway moves from SQLite to Redis.
    pub const LASTING: &[Space] = &[
        Space::Pins,
        Space::Approvals,
        Space::Credentials,
        Space::SignIns,
        Space::Grants,
        Space::Browsers,
        Space::Sessions,
        Space::Listings,
        Space::GroupsClaims,
    ];

    /// Whether each change is published, because replicas cache some of the space.
    pub(super) fn publishes_changes(self) -> bool {
        use Space::*;
        matches!(self, Sessions | Pins | SignIns | Grants | Credentials)
    }

    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::Space::{self, *};

    #[test]
    fn the_stored_names_stay() {
        let others = [Locks, Replicas, Homes, Instances, Passes, Allowances];
        let names: Vec<_> = Space::LASTING
            .iter()
            .chain(&others)
            .map(|space| space.name())
            .collect();
        assert_eq!(
            names.join(" "),
            "pins approvals credentials sign-ins grants browsers sessions listings groups-claims \
             locks replicas homes instances passes allowances"
        );
    }
}
