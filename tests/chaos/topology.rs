//! The users and servers of a run.

use std::time::Duration;

/// An faulty server's `timeout`, which its hung calls wait out.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

pub const FULL_WEIGHT: u32 = 160;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Http,
    /// A process for each user.
    Stdio,
    /// One process for everyone.
    SharedStdio,
    /// A process for each session, under a cap so low that many are replaced or refused.
    SessionStdio,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reliability {
    /// It always answers, so whatever else goes on, no call to it may fail.
    Reliable,
    Faulty,
    /// Reliable, but reloads remove it and bring it back.
    Removable,
}

#[derive(Debug)]
pub struct Server {
    pub name: &'static str,
    /// The era that it starts in.
    pub era: Era,
    /// Whether it is rolled back to the legacy era, and forward again, under load.
    pub changes_era: bool,
    pub transport: Transport,
    pub reliability: Reliability,
    /// Its share of the calls.
    pub weight: u32,
}

pub static SERVERS: [Server; 14] = {
    use {Era::*, Reliability::*, Transport::*};
    const fn server(
        name: &'static str,
        era: Era,
        transport: Transport,
        reliability: Reliability,
    ) -> Server {
        let weight = match transport {
            Http | Stdio => FULL_WEIGHT,
            SharedStdio => FULL_WEIGHT / 2,
            // Most calls to it start a process.
            SessionStdio => 1,
        };
        Server {
            name,
            era,
            changes_era: false,
            transport,
            reliability,
            weight,
        }
    }
    [
        server("reliable-legacy-http", Legacy, Http, Reliable),
        server("reliable-modern-http", Modern, Http, Reliable),
        server("reliable-legacy-stdio", Legacy, Stdio, Reliable),
        server("reliable-modern-stdio", Modern, Stdio, Reliable),
        server("reliable-legacy-shared", Legacy, SharedStdio, Reliable),
        server("faulty-legacy-http", Legacy, Http, Faulty),
        server("faulty-modern-http", Modern, Http, Faulty),
        Server {
            changes_era: true,
            ..server("faulty-changing-http", Modern, Http, Faulty)
        },
        server("faulty-legacy-stdio", Legacy, Stdio, Faulty),
        server("faulty-modern-stdio", Modern, Stdio, Faulty),
        server("faulty-legacy-shared", Legacy, SharedStdio, Faulty),
        server("faulty-modern-shared", Modern, SharedStdio, Faulty),
        server("faulty-legacy-session", Legacy, SessionStdio, Faulty),
        server("removable", Modern, SharedStdio, Removable),
    ]
};

impl Server {
    pub fn has_sessions(&self) -> bool {
        self.transport == Transport::Http && self.era == Era::Legacy
    }

    /// Whether each of its processes or sessions must only ever see one user.
    pub fn is_private(&self) -> bool {
        self.has_sessions() || matches!(self.transport, Transport::Stdio | Transport::SessionStdio)
    }

    /// Whether it says whose call raised an input request. A legacy process does not, so the gateway
    /// refuses an input request that may be another client's.
    pub fn attributes_input_requests(&self) -> bool {
        self.transport == Transport::Http || self.era == Era::Modern
    }

    pub fn resource(&self) -> String {
        format!("chaos://{}/notes", self.name)
    }
}

pub fn key_of(user: u32) -> String {
    format!("key-of-user-{user}-0123456789abcdef0123456789")
}

/// Marks all that a call says and is told, so that anything astray shows whose it is.
pub fn tag(call: u32, user: u32) -> String {
    format!("<call {call} of user {user}>")
}

/// The first tag in `text`, and its user.
pub fn find_tag(text: &str) -> Option<(&str, u32)> {
    let from_tag = &text[text.find('<')?..];
    let tag = &from_tag[..=from_tag.find('>')?];
    let user = tag[..tag.len() - 1].rsplit(' ').next()?.parse().ok()?;
    Some((tag, user))
}
