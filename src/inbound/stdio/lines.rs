//! A client's lines, each of a bounded length.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

#[derive(Debug, PartialEq)]
pub struct TooLong;

/// The next line. One with over `most` bytes before its break is skipped.
pub async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    most: usize,
) -> io::Result<Option<Result<Bytes, TooLong>>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        let length = (&mut *input)
            .take(most as u64 + 1)
            .read_until(b'\n', &mut line)
            .await?;
        if length <= most || line.ends_with(b"\n") {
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
