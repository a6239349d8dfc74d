//! A client of either era, which makes each call in its script's manner.

mod hearing;
mod requests;
mod watcher;

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use socket2::SockRef;

use self::hearing::{Heard, Hearing, Stop};
pub use self::requests::Door;
pub use self::watcher::watch;
use crate::cast::Era;
use crate::report::Flaw;
use crate::script::{Deed, Manner, Script};
use crate::wire::Connection;

/// How a call ended for its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Answered,
    /// The error that the server gave this very call.
    OwnError,
    NotRun,
    /// Not run, because the machine is too busy for the gateway to keep up.
    Shed,
    OutcomeUnknown,
    Denied,
    UnknownTool,
    /// Its client took too long over a question.
    Lapsed,
    Cancelled,
    /// Its client went away.
    Left,
    /// In none of these ways, which is a finding.
    Flawed,
}

pub struct Client<'a> {
    door: &'a Door<'a>,
    connection: Option<Connection>,
    /// The calls whose questions it has left unanswered, and the retries that answer them.
    deserted: Vec<(Script, String)>,
}

impl<'a> Client<'a> {
    pub fn new(door: &'a Door) -> Client<'a> {
        Client {
            door,
            connection: None,
            deserted: Vec::new(),
        }
    }

    /// The gateway's words come with the ending.
    pub fn call(&mut self, script: &Script) -> (Ending, String) {
        let ended = self.act(script);
        self.conclude(script, ended)
    }

    /// Answers, far too late, a question that was left.
    pub fn come_back(&mut self) -> Option<(Script, (Ending, String))> {
        let (script, retry) = self.deserted.pop()?;
        let attentive = Script {
            manner: Manner::Attentive,
            ..script
        };
        let ended = self.converse(&attentive, None, retry);
        Some((script, self.conclude(&script, ended)))
    }

    fn conclude(
        &mut self,
        script: &Script,
        ended: Result<(Ending, String), Stop>,
    ) -> (Ending, String) {
        ended.unwrap_or_else(|stop| {
            self.connection = None;
            match stop {
                Stop::Leave => (Ending::Left, String::new()),
                Stop::Flaw(flaw, what) => {
                    self.door
                        .findings
                        .add(flaw, format_args!("{script}: {what}"));
                    (Ending::Flawed, what)
                }
            }
        })
    }

    fn act(&mut self, script: &Script) -> Result<(Ending, String), Stop> {
        let door = self.door;
        let visit = (script.manner == Manner::Visit)
            .then(|| door.open_session(script.user, false))
            .transpose()?;
        let session = match &visit {
            Some(own) => Some(own.as_str()),
            None => (script.client == Era::Legacy)
                .then(|| door.session(script.user, script.deed == Deed::Ask)),
        };
        if matches!(script.manner, Manner::ReadSlowly | Manner::VanishMidAnswer) {
            self.connection = Some(Connection::narrow(door.address, door.patience)?);
        }
        let ended = self.converse(script, session, String::new());
        if script.manner == Manner::ReadSlowly {
            self.connection = None;
        } else if visit.is_some() {
            door.end_session(script.user, session)?;
        }
        ended
    }

    /// Sends the call, with the members in `retry`, and again for each round of questions.
    fn converse(
        &mut self,
        script: &Script,
        session: Option<&str>,
        mut retry: String,
    ) -> Result<(Ending, String), Stop> {
        let door = self.door;
        let mut hearing = Hearing::new(script);
        loop {
            let connection = match &mut self.connection {
                Some(open) => open,
                none => none.insert(Connection::open(door.address, door.patience)?),
            };
            send(
                door,
                script,
                session,
                connection,
                &door.call(script, session, &retry),
            )?;
            let head = connection.head()?;
            if !matches!(head.status(), "200" | "202") {
                return Err(Stop::Flaw(
                    Flaw::Unclear,
                    head.first_line.clone() + &connection.body(&head)?,
                ));
            } else if script.manner == Manner::VanishMidAnswer {
                return Err(Stop::Leave);
            }
            let mut last = None;
            connection.messages(&head, |message| {
                match hearing.hear(message)? {
                    _ if last.is_some() => {
                        return Err(Stop::Flaw(
                            Flaw::Wrong,
                            format!("after its answer, {message}"),
                        ));
                    }
                    Heard::Notice => {}
                    Heard::Question { .. } if script.manner == Manner::VanishAtQuestion => {
                        return Err(Stop::Leave);
                    }
                    Heard::Question { id, reply } => {
                        door.tell(
                            script.user,
                            session,
                            &json!({"jsonrpc": "2.0", "id": id, "result": reply}),
                        )?;
                    }
                    heard => last = Some(heard),
                }
                Ok(())
            })?;
            match last {
                Some(Heard::End(ending, words)) => return Ok((ending, words)),
                Some(Heard::Round { replies, state }) => retry = retry_with(&replies, state),
                _ if script.manner == Manner::Cancel => {
                    return Ok((Ending::Cancelled, String::new()));
                }
                _ => {
                    return Err(Stop::Flaw(
                        Flaw::Unclear,
                        "its response had no answer".into(),
                    ));
                }
            }
            if script.manner == Manner::VanishAtQuestion {
                self.deserted.push((*script, retry));
                return Err(Stop::Leave);
            }
        }
    }
}

/// All that the client does before it reads.
fn send(
    door: &Door,
    script: &Script,
    session: Option<&str>,
    connection: &mut Connection,
    request: &str,
) -> Result<(), Stop> {
    let length = match script.manner {
        Manner::VanishMidRequest => 1 + script.dice as usize % (request.len() - 1),
        _ => request.len(),
    };
    connection.send(&request.as_bytes()[..length], door.patience)?;
    let pause = |longest: u32| sleep(Duration::from_millis((script.dice / 2 % longest).into()));
    match script.manner {
        Manner::VanishMidRequest | Manner::VanishBeforeAnswer => {
            pause(if script.deed == Deed::Hang { 500 } else { 20 });
            // Half go with a reset.
            let linger = script.dice.is_multiple_of(2).then_some(Duration::ZERO);
            SockRef::from(connection.socket()).set_linger(linger)?;
            return Err(Stop::Leave);
        }
        Manner::ReadSlowly => {
            connection.socket().peek(&mut [0])?;
            sleep(Duration::from_millis(200));
            pause(1000);
        }
        Manner::Cancel => {
            pause(40);
            let params = json!({"requestId": requests::id_of(script)});
            let notice =
                json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
            door.tell(script.user, session, &notice)?;
        }
        _ => {}
    }
    Ok(())
}

fn retry_with(replies: &Value, state: Option<String>) -> String {
    let state = state.map(|state| format!(r#""requestState":{},"#, json!(state)));
    format!(
        r#""inputResponses":{replies},{}"#,
        state.unwrap_or_default()
    )
}
