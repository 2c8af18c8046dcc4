//! The helper process: answers questions about binaries until the agent hangs up.

mod assemblies;
mod binary;
mod copy;
mod coverage;
mod debug_file;
mod dwarf;
mod limits;
mod table;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use lru::LruCache;

use super::Naming;
use super::protocol::{self, Answer, Effort, Question, Request};
use assemblies::Assemblies;
use binary::Binary;
#[doc(hidden)]
pub use binary::fuzz_binary;
pub(crate) use debug_file::open_regular;
use limits::Limits;

/// Serves as the symbol helper and exits, if this process was started as one. A program that uses
/// a [`Symbolizer`](super::Symbolizer) calls this first thing in `main`.
pub fn run_helper_if_asked() {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [flag, limit] = &arguments[..] else {
        return;
    };
    if flag == protocol::HELPER_ARGUMENT {
        let limit = limit.to_str().and_then(|limit| limit.parse().ok());
        let ended_well = limit.is_some_and(|limit| {
            serve(limit).is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
        });
        std::process::exit(i32::from(!ended_well));
    }
}

fn serve(memory_limit: u64) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"pilotlight-sym");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut cache = Cache {
        limits: Limits::impose(memory_limit, socket.try_clone()?)?,
        binaries: LruCache::unbounded(),
    };
    let mut assemblies = Assemblies::new();
    protocol::send(&socket, &protocol::GREETING, &[])?;
    loop {
        match protocol::receive(&socket)? {
            (Request::Forget(id), _) => drop(cache.binaries.pop(&id)),
            (Request::Name(question), fds) => {
                cache.limits.watch(true);
                let answer = assemblies.answer(&question, fds, |fds| cache.answer(&question, fds));
                protocol::send(&socket, &answer, &[])?;
                cache.limits.watch(false);
            }
        }
    }
}

struct Cache {
    limits: Limits,
    binaries: LruCache<u128, Binary>,
}

impl Cache {
    fn answer(&mut self, question: &Question, fds: Vec<OwnedFd>) -> Answer {
        let mut binary = match self.take_or_open(question, fds) {
            Ok(binary) => binary,
            Err(reason) => {
                return Answer {
                    places: Vec::new(),
                    naming: Naming::Failed(reason.into()),
                    too_large: false,
                };
            }
        };
        let places = binary.name(&question.offsets);
        let naming = binary.naming();
        let uses_dwarf = binary.uses_dwarf();
        self.binaries.put(question.id, binary);
        let fits = self.evict();
        Answer {
            places,
            naming,
            too_large: !fits && uses_dwarf && question.effort == Effort::Full,
        }
    }

    fn take_or_open(
        &mut self,
        question: &Question,
        fds: Vec<OwnedFd>,
    ) -> Result<Binary, &'static str> {
        let mut fds = fds.into_iter();
        let (file, root) = (fds.next().map(File::from), fds.next());
        let Some(file) = file.filter(|_| root.is_some() == question.in_other_root) else {
            return Err("the symbol reader is out of file descriptors");
        };
        if let Some(binary) = self.binaries.pop(&question.id) {
            if binary.still_answers(question) {
                return Ok(binary);
            }
            // With a build ID, opening tells a file that was only touched from one rewritten.
            if question.build_id.is_none() && binary.was_rewritten_as(&file) {
                self.binaries.put(question.id, binary);
                return Err(binary::CHANGED);
            }
        }
        Binary::open(file, root, question, self.limits.memory)
    }

    /// Drops the least recently used binaries until half of the memory is free for the next one.
    /// Returns false if the latest binary alone prevents that.
    fn evict(&mut self) -> bool {
        while self.binaries.len() > self.limits.binaries {
            self.binaries.pop_lru();
        }
        loop {
            let copies = self.binaries.iter().map(|(_, b)| b.copied_bytes()).sum();
            if self.limits.half_is_free(copies) {
                return true;
            }
            if self.binaries.len() <= 1 {
                return false;
            }
            self.binaries.pop_lru();
        }
    }
}
