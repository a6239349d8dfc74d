//! Clients that hold a long stream for a moment and then vanish, over and over.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Door;
use crate::cast::{SERVERS, find_tag};
use crate::report::Flaw;
use crate::script::Plan;
use crate::wire::{Connection, is_timeout};

/// Returns how many changes of the tools the streams announced.
pub fn watch(door: &Door, plan: &Plan, number: u64, is_over: &AtomicBool) -> io::Result<u32> {
    let (mut rng, mut changes) = (fastrand::Rng::with_seed(plan.seed ^ number), 0);
    while !is_over.load(Ordering::Relaxed) {
        let (user, stay) = (
            rng.u32(..plan.users()),
            Duration::from_millis(rng.u64(10..1500)),
        );
        if rng.bool() {
            let resource = SERVERS[rng.usize(..SERVERS.len())].resource();
            changes += hold(door, user, &door.listen(user, &resource), stay)?;
            continue;
        }
        let session = door.open_session(user, false)?;
        changes += hold(
            door,
            user,
            &door.legacy("GET", user, Some(&session), ""),
            stay,
        )?;
        // The gateway waits a minute for a session's stream to come back, which a short run cannot.
        if !plan.is_long() || rng.bool() {
            door.end_session(user, Some(&session))?;
        }
    }
    Ok(changes)
}

fn hold(door: &Door, user: u32, request: &str, stay: Duration) -> io::Result<u32> {
    let (mut connection, mut changes) = (Connection::open(door.address, stay)?, 0);
    connection.send(request.as_bytes(), stay)?;
    let ended = connection.head().and_then(|head| {
        connection.messages(&head, |message| {
            if find_tag(message).is_some_and(|(_, owner)| owner != user) {
                let what = format_args!("user {user}'s stream got {message}");
                door.findings.add(Flaw::Misdelivered, what);
            }
            changes += u32::from(message.contains("tools/list_changed"));
            Ok(())
        })
    });
    if let Some(error) = ended.err().filter(|error| !is_timeout(error)) {
        door.findings.add(
            Flaw::Unclear,
            format_args!("user {user}'s stream broke: {error}"),
        );
    }
    Ok(changes)
}
