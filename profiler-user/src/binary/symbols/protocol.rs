//! What the agent and its helper say to each other: JSON after a four-byte length, with
//! descriptors attached to the length. Both ends are the same build, so there is no version.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Naming, Symbol};

/// Turns the program into a helper. The memory limit follows it.
pub const HELPER_ARGUMENT: &str = "--internal-symbol-reader";
/// The helper's first message.
pub const GREETING: &str = "pilotlight symbol reader";
pub const EXIT_OUT_OF_MEMORY: i32 = 71;
pub const EXIT_TRUNCATED: i32 = 72;
pub const EXIT_CRASHED: i32 = 73;

const MAX_MESSAGE: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    Full,
    /// Everything but DWARF.
    Tables,
}

impl Effort {
    pub fn less(self) -> Option<Self> {
        (self == Self::Full).then_some(Self::Tables)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the binary's descriptor, and that of the root if it is another one.
    Name(Question),
    /// Has no answer.
    Forget(u128),
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub id: u128,
    pub path: Vec<u8>,
    pub in_other_root: bool,
    pub build_id: Option<Vec<u8>>,
    /// The path of a debug file from debuginfod, or from a folder of them.
    pub downloaded: Option<Vec<u8>>,
    /// A folder for unpacked DWARF.
    pub scratch: Option<Vec<u8>>,
    pub effort: Effort,
    pub offsets: Vec<u64>,
}

/// What is known of one offset.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// Innermost first.
    pub symbols: Vec<Symbol>,
    /// In Go, whether each of them is a wrapper that the compiler has made.
    pub wrappers: Vec<bool>,
    /// Without a name, the offset of its function, if an unwind entry gives it.
    pub start: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub places: Vec<Place>,
    pub naming: Naming,
    /// The binary would push all others out of the cache at every question.
    pub too_large: bool,
}

pub fn send(socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let data = [IoSlice::new(rest)];
        let sent =
            retry_on_intr(|| net::sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL))?;
        control.clear();
        rest = &rest[sent..];
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut length = [0; 4];
    let received = retry_on_intr(|| {
        let data = &mut [IoSliceMut::new(&mut length)];
        net::recvmsg(socket, data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    socket.read_exact(&mut length[received.bytes..])?;

    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE {
        return Err(io::Error::other(format!("a message of {length} bytes")));
    }
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes)?, fds))
}
