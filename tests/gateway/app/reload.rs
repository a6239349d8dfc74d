//! A new configuration takes effect while the gateway runs.

mod calls;
mod files;
mod load;
mod servers;
mod settings;
mod streams;
mod tasks;
mod versions;

use crate::harness::*;

/// What changes a mock's entry enough to restart it. Each `round` differs.
fn restarting(mock: &Mock, round: usize) -> Value {
    let entry = match mock.kind.transport {
        Transport::Stdio => json!({"env": {"ROUND": round}}),
        _ => json!({"headers": {"x-round": round}}),
    };
    json!({"mcpServers": {mock.name(): entry}})
}

fn revoke(config: &mut Value, user: &str) {
    let keys = config["auth"]["keys"].as_array_mut().unwrap();
    keys.retain(|key| key["user"] != user);
}

fn alive(mock: &Mock) -> usize {
    let instances = mock.instances();
    instances.iter().filter(|one| one.is_alive()).count()
}
