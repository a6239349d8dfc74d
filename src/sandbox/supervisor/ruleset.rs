//! The Landlock ruleset of a confined process.

use std::fs::File;
use std::io;

use landlock::{ABI, Access as _, AccessFs, BitFlags, PathBeneath, Scope};
use landlock::{Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tower::BoxError;

use crate::sandbox::files::{Access, Grant};
use crate::sandbox::kernel::LandlockAbi;

/// The latest version whose rights have been thought about here.
const LATEST: ABI = ABI::V9;

/// Builds a ruleset that denies all that this version can deny, apart from the grants.
pub fn build(version: LandlockAbi, grants: &[Grant]) -> Result<RulesetCreated, BoxError> {
    let abi = ABI::from(version.0).min(LATEST);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if version.restricts_signals() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    for Grant { path, access } in grants {
        let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
            continue;
        };
        // The path had no link in it, and one that has appeared since could lead anywhere.
        // `openat2` would refuse it, but systemd's `RestrictSUIDSGID` takes that call away.
        if std::fs::read_link(super::path_of(&file))? != *path {
            continue;
        }
        let file = File::from(file);
        let mut rights = rights(*access, abi);
        if !file.metadata()?.is_dir() {
            rights &= AccessFs::from_file(abi);
        }
        if !rights.is_empty() {
            ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
        }
    }
    Ok(ruleset)
}

fn rights(access: Access, abi: ABI) -> BitFlags<AccessFs> {
    let full = AccessFs::from_all(abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    match access {
        Access::List => AccessFs::ReadDir.into(),
        Access::Read => AccessFs::from_read(abi),
        Access::Write => full & !(AccessFs::MakeSock | AccessFs::ResolveUnix),
        Access::Full => full,
    }
}

/// Confines this process, and sets `no_new_privs`.
pub fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
    match ruleset.restrict_self().map(|status| status.ruleset) {
        Ok(RulesetStatus::FullyEnforced) => Ok(()),
        // Only an error's number gets from between fork and exec to the parent.
        _ => Err(Errno::NOTSUP.into()),
    }
}
