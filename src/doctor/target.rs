//! What is known of a server before it is tested.

use crate::config::MissingInput;
use crate::outbound::ServerContext;

/// A server to test, with what the gateway's own records say of it.
pub struct DoctorTarget {
    pub context: ServerContext,
    /// Its name, or its URL with secrets masked.
    pub label: String,
    pub status: TargetStatus,
    /// The tools that it had when a gateway last listed it.
    pub known_tools: Vec<String>,
    pub reach: ClientPath,
}

/// Whether the gateway would start a server.
pub enum TargetStatus {
    Admitted,
    Disabled,
    Blocked(String),
    AwaitsApproval,
    Incomplete(MissingInput),
}

/// How clients connect to the server under test.
#[derive(Clone, Copy, PartialEq)]
pub enum ClientPath {
    ThroughGateway,
    /// Directly, at the URL given on the command line.
    Direct {
        is_key_withheld: bool,
    },
}
