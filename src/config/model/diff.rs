//! Compares two configurations, to tell what a reload can keep running.

use secrecy::ExposeSecret;

use super::{
    Config, EntryApproval, OutputConfig, ProcessConfig, ServerConfig, StoreConfig, TransportConfig,
};

impl Config {
    /// The settings that differ in `next` and only take effect after a restart.
    pub fn changes_needing_restart(&self, next: &Config) -> Vec<&'static str> {
        let settings = [
            ("`listen`", self.listen != next.listen),
            ("`admin.listen`", self.admin_listen != next.admin_listen),
            ("`tls`", self.tls != next.tls),
            ("`dataDir`", self.data_dir != next.data_dir),
            ("`state`", self.state != next.state),
            ("`peers`", self.peers != next.peers),
        ];
        let changed = settings.into_iter().filter(|(_, differs)| *differs);
        changed.map(|(name, _)| name).collect()
    }
}

impl OutputConfig {
    /// Whether the store that was opened with these settings can serve `other`.
    pub fn has_same_store_as(&self, other: &OutputConfig) -> bool {
        let is_same_place = match (&self.store, &other.store) {
            (None, None) => true,
            (Some(StoreConfig::Folder(one)), Some(StoreConfig::Folder(other))) => one == other,
            (Some(StoreConfig::Bucket(one)), Some(StoreConfig::Bucket(other))) => {
                one.name == other.name && one.prefix == other.prefix
            }
            _ => false,
        };
        let bounds = |of: &OutputConfig| (of.keep_for, of.quota_per_user, of.quota_total);
        is_same_place && bounds(self) == bounds(other)
    }
}

impl ServerConfig {
    /// The settings of its process, if it is one.
    pub fn process(&self) -> Option<&ProcessConfig> {
        match &self.transport {
            TransportConfig::Process(process) => Some(process),
            TransportConfig::Remote(_) => None,
        }
    }

    pub fn is_sandboxed(&self) -> bool {
        self.process().is_some_and(|it| it.sandbox.is_some())
    }

    /// Whether the server may start: it is enabled, not blocked, and needs no approval.
    pub fn may_start(&self) -> bool {
        !self.disabled && self.blocked.is_none() && self.approval.is_none()
    }

    /// Whether a server that was started with this entry can serve `other`. They may differ only in
    /// what the gateway applies by itself.
    pub fn can_reuse_instances_for(&self, other: &ServerConfig) -> bool {
        let comparable = ServerConfig {
            is_left_out: other.is_left_out,
            prefix: other.prefix.clone(),
            rename: other.rename.clone(),
            max_output_bytes: other.max_output_bytes,
            max_binary_bytes: other.max_binary_bytes,
            ..self.clone()
        };
        comparable == *other
    }
}

impl PartialEq for EntryApproval {
    fn eq(&self, other: &EntryApproval) -> bool {
        self.digest == other.digest
    }
}

impl PartialEq for ProcessConfig {
    /// Every field is named, so that a new one cannot be overlooked.
    fn eq(&self, other: &ProcessConfig) -> bool {
        let ProcessConfig {
            command,
            args,
            env: _,
            inherit_env,
            cwd,
            is_cwd_set,
            sandbox,
        } = self;
        *command == other.command
            && *args == other.args
            && self.exposed_env().eq(other.exposed_env())
            && *inherit_env == other.inherit_env
            && (cwd, is_cwd_set) == (&other.cwd, &other.is_cwd_set)
            && *sandbox == other.sandbox
    }
}

impl ProcessConfig {
    pub(in crate::config) fn exposed_env(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.env.iter();
        variables.map(|(name, value)| (name.as_str(), value.expose_secret()))
    }
}
