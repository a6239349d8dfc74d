//! The backend over stdio: one server, until its input ends.

use std::io::{BufRead, Write};

use serde_json::{Value, json};

use super::{ARGUMENT, Message, Refusal, Server};
use crate::era::Era;
use crate::process::Cores;
use crate::{Result, work};

/// The server's entry in the gateway's configuration. Left alone, it would inherit the gateway's core.
pub fn entry(cores: Cores, era: Era, server: &str) -> Result<Value> {
    let program = std::env::current_exe()?;
    let program = program
        .to_str()
        .ok_or("the benchmark's path is not UTF-8")?;
    Ok(json!({
        "command": "taskset",
        "args": ["-c", cores.load.to_string(), program, ARGUMENT, era.name(), server],
    }))
}

pub(super) fn serve(server: Server) -> Result<()> {
    let mut output = std::io::stdout().lock();
    let mut ready = server.era == Era::Modern;
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        let message: Message = serde_json::from_str(&line)?;
        ready |= message.method == "initialize";
        let Some(id) = message.id else { continue };
        let answer = if ready {
            server.answer(id, &message)
        } else {
            Err(Refusal::new(-32002, "Server not initialized"))
        };
        let mut answer = answer.unwrap_or_else(|refusal| refusal.to_json(Some(id)));
        answer.push('\n');
        if message.is_giant() {
            for piece in work::pieces(&answer) {
                output.write_all(&piece)?;
            }
            continue;
        }
        // One write an answer, as real servers do: batches would flatter the gateway.
        output.write_all(answer.as_bytes())?;
    }
    Ok(())
}
