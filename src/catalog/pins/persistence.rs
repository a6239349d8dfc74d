//! Saves pins in a store that other processes also write. Edits are applied to whatever is stored,
//! so that no replica undoes another's approval.

use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;

use super::{MAX_DEFINITIONS, Pin, PinRecord, Pins};
use crate::catalog::ServerId;
use crate::state::{Space, Store, StoreError};

/// A record that is computed on first use, usually when it is saved. That way start-up does not
/// wait for thousands of fingerprints.
type LazyRecord = Arc<LazyLock<PinRecord, Box<dyn FnOnce() -> PinRecord + Send>>>;

pub(super) fn lazy(make: impl FnOnce() -> PinRecord + Send + 'static) -> LazyRecord {
    Arc::new(LazyLock::new(Box::new(make)))
}

/// One server's pins.
#[derive(Clone, Default)]
pub(super) struct ServerPins {
    /// `None` until the server has been seen.
    pub record: Option<LazyRecord>,
    /// Whether the store could not be read, so that the record cannot be trusted.
    pub is_unread: bool,
    /// The edits that are not stored yet, each with its sequence number.
    unsaved: Vec<(u64, PinEdit)>,
    edits: u64,
}

#[derive(Clone)]
pub(super) enum PinEdit {
    /// Sets the first record. It has no effect if there is one already.
    SetFirst(LazyRecord),
    Replace(LazyRecord),
    Approve(String, Pin),
}

impl PinEdit {
    fn apply(&self, record: &mut Option<LazyRecord>) {
        match self {
            PinEdit::SetFirst(first) => _ = record.get_or_insert_with(|| first.clone()),
            PinEdit::Replace(new) => *record = Some(new.clone()),
            PinEdit::Approve(tool, pin) => {
                let mut edited = contents(record).cloned().unwrap_or_default();
                let pins = edited.entry(tool.clone()).or_default();
                if !pins.contains(pin) {
                    pins.push(pin.clone());
                    pins.drain(..pins.len().saturating_sub(MAX_DEFINITIONS));
                }
                *record = Some(lazy(|| edited));
            }
        }
    }
}

impl ServerPins {
    pub fn edit(&mut self, edit: PinEdit) {
        edit.apply(&mut self.record);
        if matches!(edit, PinEdit::Replace(_)) {
            self.unsaved.clear();
        }
        self.edits += 1;
        self.unsaved.push((self.edits, edit));
    }

    /// Whether the record is unread, or is a first one that is not stored yet. After a restart, the
    /// latter would be replaced by whatever the server lists then.
    pub fn is_unconfirmed(&self) -> bool {
        let is_first = |(_, edit): &(u64, PinEdit)| matches!(edit, PinEdit::SetFirst(_));
        self.is_unread || self.unsaved.iter().any(is_first)
    }

    fn apply_unsaved(&self, mut record: Option<LazyRecord>) -> Option<LazyRecord> {
        for (_, edit) in &self.unsaved {
            edit.apply(&mut record);
        }
        record
    }
}

fn contents(record: &Option<LazyRecord>) -> Option<&PinRecord> {
    record.as_deref().map(LazyLock::force)
}

fn differ(one: &Option<LazyRecord>, other: &Option<LazyRecord>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => !Arc::ptr_eq(one, other) && ***one != ***other,
        _ => one.is_some() != other.is_some(),
    }
}

pub(super) fn read(stored: Option<&[u8]>) -> Result<Option<PinRecord>, StoreError> {
    let record = stored.map(serde_json::from_slice).transpose();
    record.map_err(|error| StoreError::Io(error.into()))
}

impl Pins {
    pub fn is_unread(&self, server: ServerId) -> bool {
        self.slots.read()[server].is_unread
    }

    /// Whether the server's record is unconfirmed. If so, all tools of a pinned server are held
    /// until a `sync` succeeds.
    pub fn is_unconfirmed(&self, server: ServerId) -> bool {
        self.slots.read()[server].is_unconfirmed()
    }

    /// Loads the pins of servers that have just been given their ids. If that fails for a server,
    /// its tools are held until a `sync` succeeds.
    pub async fn load(
        &self,
        store: &Store,
        servers: &[(ServerId, &str)],
    ) -> Vec<Result<bool, StoreError>> {
        let _in_order = self.saving.lock().await;
        let load = |&(server, name)| {
            self.slots.write()[server] = ServerPins {
                is_unread: true,
                ..ServerPins::default()
            };
            self.sync_locked(store, server, name)
        };
        join_all(servers.iter().map(load)).await
    }

    /// Saves the edits and reads back the merged record. Returns whether the held tools may have
    /// changed.
    pub async fn sync(
        &self,
        store: &Store,
        server: ServerId,
        name: &str,
    ) -> Result<bool, StoreError> {
        let _in_order = self.saving.lock().await;
        let record = self.slots.read()[server].record.clone();
        // Compute a lazy record on a blocking thread, since a long listing would delay calls.
        let _ = tokio::task::spawn_blocking(move || record.map(|record| record.len())).await;
        self.sync_locked(store, server, name).await
    }

    async fn sync_locked(
        &self,
        store: &Store,
        server: ServerId,
        name: &str,
    ) -> Result<bool, StoreError> {
        let own = self.slots.read()[server].clone();
        let merge = |stored: Option<&[u8]>| {
            let stored = read(stored)?.map(|record| lazy(|| record));
            // Restore a record that the store has lost, or the next replica to start would trust
            // any definition.
            let merged = own.apply_unsaved(stored.clone().or_else(|| own.record.clone()));
            let new = differ(&merged, &stored)
                .then(|| serde_json::to_vec(&contents(&merged)).unwrap_or_default());
            Ok((new, merged))
        };
        let saved = store
            .update(Space::Pins, name, Store::FOREVER, merge)
            .await?;
        let slot = &mut self.slots.write()[server];
        let was_in_doubt = slot.is_unconfirmed();
        slot.is_unread = false;
        slot.unsaved.retain(|(number, _)| *number > own.edits);
        let record = slot.apply_unsaved(saved);
        let has_changed = was_in_doubt || differ(&record, &slot.record);
        slot.record = record;
        Ok(has_changed)
    }
}
