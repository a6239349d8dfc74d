//! Reads a client's lines, with a limit on their length.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

#[derive(Debug, PartialEq)]
pub struct TooLong;

/// Reads the next line, or `None` at the end of input. A line with over `limit` bytes is skipped,
/// and gives `TooLong`.
pub async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Result<Bytes, TooLong>>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let length = (&mut *input)
            .take(limit as u64 + 1)
            .read_until(b'\n', &mut line)
            .await?;
        if length <= limit || line.ends_with(b"\n") {
            return Ok(if is_too_long {
                Some(Err(TooLong))
            } else {
                (length > 0).then(|| Ok(line.into()))
            });
        }
        is_too_long = true;
        line.clear();
    }
}
