//! However a pipe cuts its bytes, the same lines come out, and the same messages from those.

use std::sync::LazyLock;

use bytes::Bytes;
use tokio::io::BufReader;
use tokio::runtime::{Builder, Runtime};

use crate::envelope::is_wide;
use crate::inbound::stdio::lines::{TooLong, read_line};
use crate::input::chunkings;
use crate::oracle;
use crate::outbound::decode::{Decoded, Frame, decode, in_memory};
use crate::protocol::{Message, Raw, Rope, write};
use crate::spool::{Collected, SMALL, SPOOL_PAST, Spool};

const MAX_LINE: usize = 40;

pub fn check(input: &[u8]) {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().build().unwrap());
    RUNTIME.block_on(async {
        for capacity in [1, 7, 4096] {
            from_a_client(input, capacity).await;
        }
        for (round, chunks) in chunkings(input).into_iter().enumerate() {
            let frames = from_a_server(chunks).await;
            let lines: Vec<_> = input.split(|byte| *byte == b'\n').collect();
            assert_eq!(frames.len(), lines.len());
            for (frame, line) in frames.into_iter().zip(lines) {
                assert_holds(&frame, line);
                if round == 0 {
                    decodes_alike(frame, line).await;
                }
            }
        }
    });
}

async fn from_a_client(input: &[u8], capacity: usize) {
    let mut reader = BufReader::with_capacity(capacity, input);
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        let fits = line.strip_suffix(b"\n").unwrap_or(line).len() <= MAX_LINE;
        let expected = fits.then(|| Bytes::copy_from_slice(line)).ok_or(TooLong);
        assert_eq!(
            read_line(&mut reader, MAX_LINE).await.unwrap(),
            Some(expected)
        );
    }
    assert_eq!(read_line(&mut reader, MAX_LINE).await.unwrap(), None);
}

async fn from_a_server(chunks: Vec<Bytes>) -> Vec<Frame> {
    let (mut collector, mut frames) = (Spool::new(std::env::temp_dir()).collector(), Vec::new());
    for mut chunk in chunks {
        while let Some(frame) = collector.line(&mut chunk).await {
            frames.push(frame);
        }
    }
    frames.push(collector.finish().await);
    frames
}

fn assert_holds(frame: &Frame, line: &[u8]) {
    let is_in_memory = matches!(frame, Ok(Collected::Memory(_)));
    assert_eq!(is_in_memory, line.len() as u64 <= SPOOL_PAST);
    match frame {
        Ok(Collected::Memory(bytes)) => assert_eq!(bytes, line),
        Ok(Collected::Spooled(value)) => {
            assert_eq!(Some(&*oracle::text(value)), oracle::json(line))
        }
        Err(unreadable) => {
            assert_eq!(oracle::json(line), None);
            let (head, tail) = unreadable.edges.split_at(unreadable.edges.len() / 2);
            assert!(line.starts_with(head) && line.ends_with(tail));
        }
    }
}

/// A message means the same from a file as from memory.
async fn decodes_alike(frame: Frame, line: &[u8]) {
    let is_spooled = matches!(frame, Ok(Collected::Spooled(_)));
    let decoded = meaning(decode(frame).await);
    if let Some(json) = oracle::json(line)
        && is_spooled
        && is_usual(json)
    {
        let from_memory = in_memory(&Bytes::copy_from_slice(line));
        assert_eq!(decoded, meaning(Decoded::One(from_memory)));
    }
}

/// A file has another limit on members, and only a message's body is read however large it is.
fn is_usual(json: &str) -> bool {
    let named = |name| oracle::named(json, name);
    let bodies = [named("params"), named("result")];
    let is_small = |value: &&str| value.len() as u64 <= SMALL;
    bodies.iter().all(|values| values.len() <= 1)
        && !bodies.concat().into_iter().chain([json]).any(is_wide)
        && [named("id"), named("method")].concat().iter().all(is_small)
}

fn meaning(decoded: Decoded) -> Option<String> {
    let with_params = |start: String, params: crate::protocol::Object| {
        let mut rope = Rope::default();
        params.write(&mut rope);
        start + &oracle::written(rope)
    };
    match decoded {
        Decoded::One(Ok(Message::Response { id, outcome })) => {
            let written = oracle::written(write::response(&id, &outcome));
            assert!(oracle::json(written.as_bytes()).is_some());
            Some(written)
        }
        Decoded::One(Ok(Message::Request(request))) => {
            let start = [&request.id, &request.method_name]
                .map(oracle::text)
                .join(" ");
            Some(with_params(start, request.params))
        }
        Decoded::One(Ok(Message::Notification { method, params })) => {
            Some(with_params(format!("{method:?}"), params))
        }
        Decoded::Batch(messages) => Some(oracle::text(&Raw::array(
            messages.into_iter().map(Raw::Memory),
        ))),
        Decoded::One(Err(frame)) => {
            frame.was_meant_as_answer(false);
            frame.ids().for_each(drop);
            None
        }
    }
}
