//! Lines of JSON over a socket, with deadlines, and with a file descriptor where one is needed.

use std::io::{ErrorKind, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use hone_core::{Context, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// This is larger than any cubin. It keeps a child from filling the judge server's memory.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a message could not be sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelError {
    Closed,
    Late,
    Garbled,
}

pub struct Channel {
    socket: UnixStream,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no end of a line.
    searched: usize,
    descriptor: Option<OwnedFd>,
}

impl Channel {
    /// Our end, and the standard input for a child that will call [`Channel::to_parent`].
    pub fn pair() -> Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok((Self::over(ours), theirs.into()))
    }

    /// Takes the channel off standard input, so that a kernel that reads there finds nothing.
    pub fn to_parent() -> Result<Self> {
        let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)
            .doing("closing standard input")?;
        Ok(Self::over(socket.into()))
    }

    pub fn over(socket: UnixStream) -> Self {
        Self {
            socket,
            unread: Vec::new(),
            searched: 0,
            descriptor: None,
        }
    }

    pub fn send(
        &mut self,
        message: &impl Serialize,
        descriptor: Option<BorrowedFd>,
    ) -> Result<(), ChannelError> {
        let mut line = serde_json::to_vec(message).map_err(|_| ChannelError::Garbled)?;
        line.push(b'\n');
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let send = || {
            rustix::net::sendmsg(
                &self.socket,
                &[IoSlice::new(&line)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        };
        let sent = rustix::io::retry_on_intr(send).map_err(|_| ChannelError::Closed)?;
        self.socket
            .write_all(&line[sent..])
            .map_err(|_| ChannelError::Closed)
    }

    /// With no `timeout`, waits for as long as the other end lives.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        timeout: Option<Duration>,
    ) -> Result<T, ChannelError> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let searched = std::mem::take(&mut self.searched);
            if let Some(end) = self.unread[searched..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                return serde_json::from_slice(&line).map_err(|_| ChannelError::Garbled);
            }
            self.searched = self.unread.len();
            if self.searched > MAX_MESSAGE_BYTES {
                return Err(ChannelError::Garbled);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            // A time-out of zero is refused, which here means that the deadline has passed.
            self.socket
                .set_read_timeout(left)
                .map_err(|_| ChannelError::Late)?;
            match self.read_more() {
                Ok(0) => return Err(ChannelError::Closed),
                Ok(_) => {}
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(_) => return Err(ChannelError::Closed),
            }
        }
    }

    /// Whether something has arrived, or the other end has gone. It never waits.
    pub fn has_news(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        self.searched < self.unread.len()
            || rustix::net::recv(&self.socket, &mut [0; 1], flags) != Err(rustix::io::Errno::AGAIN)
    }

    /// The descriptor that came with the last message.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    fn read_more(&mut self) -> std::io::Result<usize> {
        let mut bytes = [0; 1 << 14];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let read =
            rustix::net::recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?
                .bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.descriptor = descriptors.next();
            }
        }
        self.unread.extend_from_slice(&bytes[..read]);
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOON: Option<Duration> = Some(Duration::from_millis(20));

    #[test]
    fn messages_arrive_whole_and_in_order_with_their_descriptor() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let mut theirs = Channel::over(theirs.into());
        let file = tempfile::tempfile().unwrap();
        let long = "x".repeat(50_000);
        ours.send(&long, Some(file.as_fd())).unwrap();
        ours.send(&2, None).unwrap();
        assert_eq!(theirs.receive(None), Ok(long));
        assert!(theirs.take_descriptor().is_some());
        assert_eq!(theirs.receive(None), Ok(2));
    }

    #[test]
    fn a_late_a_garbled_and_a_closed_peer_are_told_apart() {
        let (mut ours, theirs) = Channel::pair().unwrap();
        let mut theirs = UnixStream::from(theirs);
        theirs.write_all(b"half a").unwrap();
        assert_eq!(ours.receive::<u32>(SOON), Err(ChannelError::Late));
        theirs.write_all(b" line\n").unwrap();
        assert_eq!(ours.receive::<u32>(None), Err(ChannelError::Garbled));
        drop(theirs);
        assert_eq!(ours.receive::<u32>(None), Err(ChannelError::Closed));
    }
}
