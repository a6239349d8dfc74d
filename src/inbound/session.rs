//! A legacy session, and its id: a sealed token that holds everything about the session that
//! cannot change. So opening a session takes no memory, and any replica can verify its id.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::identity::SessionId;
use crate::protocol::{ClientCapabilities, ClientName, Object, Revision};
use crate::state::{Binding, Purpose, Sealer, since_epoch};

pub const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// What `initialize` settled for a legacy client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Session {
    pub id: SessionId,
    pub revision: Revision,
    pub capabilities: ClientCapabilities,
    pub client: ClientName,
    /// When its id was handed out. A list that changed later may be stale at the client.
    pub opened: SystemTime,
}

fn binding(user: &str) -> Binding<'_> {
    Binding {
        purpose: Purpose::Session,
        user,
        subject: &[],
    }
}

impl Session {
    /// A new session, from the parameters of `initialize`.
    pub fn negotiate(params: &Object) -> Session {
        let version = params.string("protocolVersion").unwrap_or_default();
        let declared = ClientCapabilities::read(&params.object("capabilities").unwrap_or_default());
        Session {
            id: SessionId::random(),
            client: ClientName::read(&params.object("clientInfo").unwrap_or_default()),
            opened: SystemTime::now(),
            revision: Revision::legacy(&*version).unwrap_or(Revision::LAST_LEGACY),
            capabilities: declared.without(ClientCapabilities::TASKS),
        }
    }

    /// Makes the value of `Mcp-Session-Id`, which only `user` can use.
    pub fn seal(self, sealer: &Sealer, user: &str) -> String {
        let opened = since_epoch().as_micros() as u64;
        let payload = [
            &self.id.0[..],
            &opened.to_be_bytes(),
            &self.capabilities.0.to_be_bytes(),
            self.revision.as_str().as_bytes(),
            self.client.as_str().as_bytes(),
        ];
        sealer.seal(binding(user), &payload.concat(), LIFETIME)
    }

    pub fn open(sealer: &Sealer, user: &str, token: &[u8]) -> Option<Session> {
        let payload = sealer.open(binding(user), token)?;
        let (id, rest) = payload.split_first_chunk()?;
        let (opened, rest) = rest.split_first_chunk()?;
        let (capabilities, rest) = rest.split_first_chunk()?;
        let (revision, client) = rest.split_first_chunk::<10>()?;
        Some(Session {
            id: SessionId(*id),
            opened: UNIX_EPOCH + Duration::from_micros(u64::from_be_bytes(*opened)),
            revision: Revision::legacy(revision)?,
            client: ClientName::new(str::from_utf8(client).ok()?),
            capabilities: ClientCapabilities(u16::from_be_bytes(*capabilities)),
        })
    }
}
