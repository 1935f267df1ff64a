//! How an agent that a run has started reaches its round: a line of JSON each way, over a socket
//! that lasts as long as the round.

use std::path::Path;

use hone_core::{Context, Error, Result};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::tools::reply::ToolReply;
use crate::tools::request::Step;

/// The environment variable that names the socket, for the `hone` that the agent calls.
pub const ROUND_VARIABLE: &str = "HONE_ROUND";
const MAX_LINE_BYTES: u64 = 32 << 20;

pub async fn ask_round(socket: &Path, step: &Step) -> Result<ToolReply> {
    let gone = |error| {
        Error::input(format!(
            "the round at {} cannot be reached: {error}",
            socket.display()
        ))
        .hint(format!(
            "it is over; outside a round, unset {ROUND_VARIABLE}"
        ))
    };
    let mut stream = UnixStream::connect(socket).await.map_err(gone)?;
    send(&mut stream, step).await?;
    receive::<Result<ToolReply>>(&mut stream).await?
}

pub async fn send(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message).doing("writing to a round")? + "\n";
    Ok(stream.write_all(line.as_bytes()).await?)
}

pub async fn receive<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES))
        .read_line(&mut line)
        .await?;
    serde_json::from_str(&line).doing("reading from a round")
}
