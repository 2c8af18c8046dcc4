//! What a thread waits for, as far as its system call and its descriptors tell.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use profiler_unwind::wait::linux::{
    AF_INET, AF_INET6, AF_UNIX, ANON_INODE_FS_MAGIC, S_IFMT, S_IFSOCK,
};
use profiler_unwind::wait::{Descriptor, MAX_DESCRIPTORS, Wait, call, flag};

/// A longer path loses its start.
const MAX_TARGET_BYTES: usize = 256;
const PID_FS_MAGIC: u32 = 0x5049_4446;
/// proc, sysfs, tracefs, debugfs and cgroup v2, whose regular files are on no disk.
const KERNEL_FILES: [u32; 5] = [0x9fa0, 0x6265_6572, 0x7472_6163, 0x6462_6720, 0x6367_7270];

/// The values of the `wait_kind` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Lock,
    Gil,
    Condition,
    Semaphore,
    Thread,
    Futex,
    Socket,
    Pipe,
    Disk,
    Device,
    Timer,
    Child,
    Signal,
    Poll,
    Stopped,
    Unknown,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Cause {
    /// One of [`call`].
    pub call: u32,
    /// The stack may say more of [`Kind::Futex`] and [`Kind::Unknown`].
    pub kind: Kind,
    pub target: Option<Arc<str>>,
}

/// An open file, and its name as the kernel has sent it.
#[derive(Clone, Copy)]
struct File<'a>(Descriptor, &'a [u8]);

impl Cause {
    /// `rest` is what follows `wait` in its record. `is_io` is about the thread's state.
    pub fn new(wait: &Wait, rest: &[u8], is_io: bool) -> Self {
        let mut files = files(wait, rest).unwrap_or_default();
        match wait.call {
            call::SENDFILE | call::SPLICE if files.iter().any(|it| it.is_stored() == is_io) => {
                files.retain(|file| file.is_stored() == is_io);
            }
            // libcurl and others watch one of these beside a connection, to be interrupted through it.
            call::POLL | call::SELECT if files.iter().filter(|it| !it.wakes()).count() == 1 => {
                files.retain(|file| !file.wakes());
            }
            _ => {}
        }
        let shared = only(files.iter().map(File::kind));
        let kind = match wait.call {
            call::DESCRIPTOR | call::SENDFILE | call::SPLICE => shared.unwrap_or(Kind::Unknown),
            call::POLL | call::SELECT if wait.descriptors == 0 => Kind::Timer,
            call::POLL | call::SELECT => {
                (shared.filter(|&kind| kind != Kind::Unknown)).unwrap_or(Kind::Poll)
            }
            call::EVENTS => Kind::Poll,
            call::FILE_LOCK => Kind::Lock,
            call::SEMAPHORE => Kind::Semaphore,
            call::TIMER => Kind::Timer,
            call::CHILD => Kind::Child,
            call::SIGNAL => Kind::Signal,
            call::STOPPED => Kind::Stopped,
            call::STORAGE => Kind::Disk,
            call::PATH if is_io => Kind::Disk,
            call::JOIN => Kind::Thread,
            call::FUTEX | call::FUTEXES | call::MUTEX | call::OTHER_LOCK | call::GIL => Kind::Futex,
            _ => Kind::Unknown,
        };
        Self {
            call: wait.call,
            kind,
            target: only(files.iter().map(File::target))
                .flatten()
                .map(Arc::from),
        }
    }
}

/// The value that all have.
fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

fn files<'a>(wait: &Wait, rest: &'a [u8]) -> Option<Vec<File<'a>>> {
    let (all, names) = rest.split_at_checked(size_of::<[Descriptor; MAX_DESCRIPTORS]>())?;
    let all: [Descriptor; MAX_DESCRIPTORS] = bytemuck::pod_read_unaligned(all);
    let mut start = 0;
    let files = all.get(..wait.descriptors as usize)?.iter().map(|&it| {
        let end = it.name_end as usize;
        Some(File(
            it,
            names.get(std::mem::replace(&mut start, end)..end)?,
        ))
    });
    files.collect()
}

impl File<'_> {
    fn has(&self, flag: u16) -> bool {
        self.0.flags & flag != 0
    }

    fn is_anonymous(&self, name: &str) -> bool {
        self.0.magic == ANON_INODE_FS_MAGIC && self.0.address.starts_with(name.as_bytes())
    }

    fn is_stored(&self) -> bool {
        self.kind() == Kind::Disk
    }

    fn wakes(&self) -> bool {
        self.has(flag::PAIR) || self.is_anonymous("[eventfd]")
    }

    fn kind(&self) -> Kind {
        let anonymous = [
            ("[timerfd]", Kind::Timer),
            ("[signalfd]", Kind::Signal),
            ("[pidfd]", Kind::Child),
            ("[eventfd]", Kind::Condition),
            ("[eventpoll]", Kind::Poll),
        ];
        match (self.0.magic, self.0.mode & S_IFMT) {
            (0, _) => Kind::Unknown,
            (PID_FS_MAGIC, _) => Kind::Child,
            (ANON_INODE_FS_MAGIC, _) => (anonymous.iter())
                .find(|(name, _)| self.is_anonymous(name))
                .map_or(Kind::Unknown, |found| found.1),
            (_, S_IFSOCK) => Kind::Socket,
            (_, mode) => match u32::from(mode) {
                libc::S_IFIFO => Kind::Pipe,
                libc::S_IFCHR => Kind::Device,
                _ if KERNEL_FILES.contains(&self.0.magic) => Kind::Unknown,
                _ => Kind::Disk,
            },
        }
    }

    fn target(&self) -> Option<String> {
        let Self(descriptor, name) = *self;
        let text = match descriptor.family {
            AF_INET => self.address(IpAddr::from(*descriptor.address.first_chunk::<4>()?))?,
            AF_INET6 => self.address(IpAddr::from(descriptor.address).to_canonical())?,
            AF_UNIX => match name.split_first()? {
                (0, rest) => format!("@{}", printable(rest)),
                _ => printable(name.split(|&byte| byte == 0).next()?),
            },
            _ => {
                let parts = name.strip_suffix(&[0])?.rsplit(|&byte| byte == 0);
                let path = String::from_iter(parts.map(|part| format!("/{}", printable(part))));
                let cut = path.ceil_char_boundary(path.len().saturating_sub(MAX_TARGET_BYTES));
                let is_whole = self.has(flag::ROOTED) && cut == 0;
                format!("{}{}", if is_whole { "" } else { "..." }, &path[cut..])
            }
        };
        Some(match self.has(flag::LISTENING) {
            true => format!("{text} (listening)"),
            false => text,
        })
    }

    fn address(&self, address: IpAddr) -> Option<String> {
        match self.0.port {
            0 => None,
            // A client's port is new with each connection.
            _ if self.has(flag::ACCEPTED) => Some(address.to_string()),
            port => Some(SocketAddr::new(address, port).to_string()),
        }
    }
}

fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn cause(call: u32, files: &[(Descriptor, &[u8])]) -> (Kind, String) {
        let (mut all, mut names) = ([Descriptor::zeroed(); MAX_DESCRIPTORS], Vec::new());
        for (place, (descriptor, name)) in all.iter_mut().zip(files) {
            names.extend(*name);
            *place = *descriptor;
            place.name_end = names.len() as u64;
        }
        let mut wait = Wait::zeroed();
        (wait.call, wait.descriptors) = (call, files.len() as u32);
        let cause = Cause::new(&wait, &[bytemuck::bytes_of(&all), &names].concat(), false);
        (cause.kind, cause.target.as_deref().unwrap_or("").into())
    }

    fn file(mode: u16, family: u16, flags: u16) -> Descriptor {
        Descriptor {
            magic: 1,
            mode,
            family,
            flags,
            port: 5432,
            address: std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets(),
            ..Descriptor::zeroed()
        }
    }

    #[test]
    fn a_long_path_keeps_its_end_and_a_name_stays_text() {
        let name = ["a\x1b\0", &"é".repeat(127), "\0top\0"].concat();
        let stored = file(libc::S_IFREG as u16, 0, flag::ROOTED);
        let (kind, target) = cause(call::DESCRIPTOR, &[(stored, name.as_bytes())]);
        assert_eq!(kind, Kind::Disk);
        assert_eq!(target, format!("...{}/a\u{fffd}", "é".repeat(125)));
    }

    #[test]
    fn several_descriptors_give_only_what_they_share() {
        let peer = (file(S_IFSOCK, AF_INET6, 0), &b""[..]);
        let client = (file(S_IFSOCK, AF_INET6, flag::ACCEPTED), &b""[..]);
        let pair = (file(S_IFSOCK, AF_UNIX, flag::PAIR), &b""[..]);
        let pipe = (file(libc::S_IFIFO as u16, 0, 0), &b""[..]);
        for (files, kind, target) in [
            (&[peer, peer][..], Kind::Socket, "127.0.0.1:5432"),
            (&[pair, client], Kind::Socket, "127.0.0.1"),
            (&[peer, client], Kind::Socket, ""),
            (&[peer, pipe], Kind::Poll, ""),
            (&[peer; 5], Kind::Poll, ""),
            (&[], Kind::Timer, ""),
        ] {
            assert_eq!(cause(call::POLL, files), (kind, target.into()));
        }
    }

    #[test]
    fn any_record_gives_a_short_line_of_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut named = 0;
        for _ in 0..5_000 {
            let name = Vec::from_iter((0..random.usize(..600)).map(|_| random.u8(..) & 0x8f));
            let family = [0, AF_UNIX, AF_INET, AF_INET6][random.usize(..4)];
            let name = &name[..name.len().min(if family == AF_UNIX { 108 } else { 600 })];
            let descriptor = file(random.u16(..), family, random.u16(..16));
            let files = vec![(descriptor, name); random.usize(..6)];
            let (_, target) = cause(random.u32(..24), &files);
            assert!(target.len() < 2 * MAX_TARGET_BYTES && !target.contains(char::is_control));
            named += usize::from(!target.is_empty());
        }
        assert!(named > 1_000);
    }
}
