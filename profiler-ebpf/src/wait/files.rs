//! From a descriptor to what it is: a kind of file and, if asked for, its path or its peer.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_kernel_str};
use profiler_unwind::kernel::Field;
use profiler_unwind::opaque;
use profiler_unwind::wait::linux::{
    AF_INET, AF_INET6, AF_UNIX, ANON_INODE_FS_MAGIC, S_IFMT, S_IFSOCK,
};
use profiler_unwind::wait::{Descriptor, MAX_DESCRIPTORS, NAMES_BYTES, flag};

use super::Waiting;
use crate::kernel::{Pointer, Struct, offset};
use crate::maps::config;
use crate::repeat::repeat;

/// The most that one part of a path has, with its zero byte.
pub const NAME_BYTES: usize = 256;
/// Each is a folder or a mount.
const PATH_STEPS: u32 = 48;
const TCP_LISTEN: u8 = 10;
/// `struct sockaddr_un`: where `sun_path` starts, and its size.
const SUN_PATH: (u32, usize) = (2, 108);

/// How far the way up from a file has come.
#[repr(C)]
pub struct Path {
    entry: Pointer,
    mount: Pointer,
    root_entry: Pointer,
    root_mount: Pointer,
    is_rooted: u64,
}

/// A pointer in a field that this kernel may lack.
#[inline(always)]
fn follow(from: Pointer, field: Field) -> Option<Pointer> {
    (from.get_if_known(field).filter(|&address| address != 0)).map(Pointer)
}

/// Fills one of the record's descriptors.
///
/// # Safety
/// `waiting` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn describe_file(waiting: *mut Waiting, index: u64) -> i32 {
    // SAFETY: see above.
    let Some(waiting) = (unsafe { waiting.as_mut() }) else {
        return 0;
    };
    let index = opaque(index as usize) % MAX_DESCRIPTORS;
    let out = &mut waiting.descriptors[index];
    (out.magic, out.family, out.port, out.flags) = (0, 0, 0, 0);
    let _ = describe(waiting, index);
    waiting.descriptors[index].name_end = waiting.names_end;
    0
}

#[inline(always)]
fn describe(waiting: &mut Waiting, index: usize) -> Option<()> {
    let table = follow(follow(waiting.task, Field::TaskFiles)?, Field::FilesTable)?;
    let number = waiting.numbers[index];
    (number < table.get_if_known(Field::TableSize)?).then_some(())?;
    let slot = follow(table, Field::TableFiles)?.plus(8 * u64::from(number));
    let file = Pointer(slot.read()?);
    let inode = file.follow(Field::FileInode)?;
    let out = &mut waiting.descriptors[index];
    out.mode = inode.get_if_known(Field::InodeMode)?;
    let system = inode.follow(Field::InodeSuper)?;
    out.magic = system.get_if_known::<u64>(Field::SuperMagic)? as u32;
    if out.mode & S_IFMT == S_IFSOCK {
        let socket = follow(follow(file, Field::FilePrivate)?, Field::SocketSock)?;
        let address = describe_socket(socket, out)?;
        return (config!(wait_targets) != 0).then(|| copy_unix_name(address, waiting))?;
    }
    let entry = follow(file, Field::FileEntry)?;
    if out.magic == ANON_INODE_FS_MAGIC {
        return follow(entry, Field::EntryName)?.read_into(&mut out.address);
    }
    (config!(wait_targets) != 0).then_some(())?;
    let (path, folders) = (&mut waiting.path, follow(waiting.task, Field::TaskFolders)?);
    (path.entry, path.is_rooted) = (entry, 0);
    path.mount = follow(file, Field::FileMount)?;
    path.root_entry = follow(folders, Field::RootEntry)?;
    path.root_mount = follow(folders, Field::RootMount)?;
    repeat(PATH_STEPS, |_| climb(&mut *waiting));
    if waiting.path.is_rooted != 0 {
        waiting.descriptors[opaque(index) % MAX_DESCRIPTORS].flags = flag::ROOTED;
    }
    Some(())
}

/// Returns the `unix_address` of a Unix socket.
#[inline(always)]
fn describe_socket(socket: Pointer, out: &mut Descriptor) -> Option<Pointer> {
    let family: u16 = socket.get_if_known(Field::SockFamily)?;
    let is_listening = socket.get_if_known::<u8>(Field::SockState)? == TCP_LISTEN;
    if is_listening {
        out.flags = flag::LISTENING;
    } else if socket.get_if_known::<u32>(Field::SockBacklog)? != 0 {
        // It was made as a copy of its listener.
        out.flags = flag::ACCEPTED;
    }
    if family == AF_UNIX {
        out.family = family;
        // An accepted socket has its listener's name, and its peer mostly has none.
        let own = socket.get_if_known::<u64>(Field::UnixAddress)?;
        let peer = follow(socket, Field::UnixPeer).and_then(|it| follow(it, Field::UnixAddress));
        let address = peer.or((own != 0).then_some(Pointer(own)));
        if address.is_none() {
            out.flags |= flag::PAIR;
        }
        return address;
    }
    (config!(wait_targets) != 0).then_some(())?;
    let place = |peer: Field, own: Field| match (is_listening, offset(peer)) {
        (_, absent) if absent == Field::ABSENT.into() => None,
        (true, _) => Some(socket.at(own)),
        (false, _) => Some(socket.at(peer)),
    };
    match family {
        AF_INET => place(Field::SockPeer, Field::SockOwn)?,
        AF_INET6 => place(Field::SockPeer6, Field::SockOwn6)?,
        _ => return None,
    }
    .read_into(&mut out.address)?;
    out.port = match is_listening {
        true => socket.get_if_known(Field::SockOwnPort)?,
        false => u16::from_be(socket.get_if_known(Field::SockPeerPort)?),
    };
    out.family = family;
    None
}

#[inline(always)]
fn copy_unix_name(address: Pointer, waiting: &mut Waiting) -> Option<()> {
    let length = address.get_if_known::<u32>(Field::UnixLength)?;
    let length = opaque(length.wrapping_sub(SUN_PATH.0) as usize);
    let place = next_name(waiting).filter(|_| length <= SUN_PATH.1)?;
    let from = address.at(Field::UnixName).plus(SUN_PATH.0.into());
    // SAFETY: `place` has room for more than a `sun_path`.
    let status = unsafe { bpf_probe_read_kernel(place.cast(), length as u32, from.0 as _) };
    (status == 0).then(|| waiting.names_end += length as u64)
}

/// The place for up to [`NAME_BYTES`] more.
#[inline(always)]
fn next_name(waiting: &mut Waiting) -> Option<*mut u8> {
    let at = opaque(waiting.names_end as usize);
    (at < NAMES_BYTES).then(|| waiting.names.as_mut_ptr().wrapping_add(at))
}

/// Takes one step towards the task's root, as `d_path` does.
#[inline(always)]
fn climb(waiting: &mut Waiting) -> Option<()> {
    let path = &mut waiting.path;
    let entry = path.entry;
    if entry == path.root_entry && path.mount == path.root_mount {
        path.is_rooted = 1;
        return None;
    }
    if entry == follow(path.mount, Field::MountRoot)? {
        // A `vfsmount` is a member of a `mount`.
        let mount = path.mount.plus(offset(Field::MountInner).wrapping_neg());
        let parent = follow(mount, Field::MountParent).filter(|&parent| parent != mount)?;
        path.entry = follow(mount, Field::MountPoint)?;
        path.mount = parent.at(Field::MountInner);
        return Some(());
    }
    path.entry = follow(entry, Field::EntryParent).filter(|&parent| parent != entry)?;
    let name = follow(entry, Field::EntryName)?;
    let place = next_name(waiting)?;
    // SAFETY: `place` has room for that many bytes.
    let copied = unsafe { bpf_probe_read_kernel_str(place.cast(), NAME_BYTES as u32, name.0 as _) };
    (copied > 0).then(|| waiting.names_end += copied as u64)
}
