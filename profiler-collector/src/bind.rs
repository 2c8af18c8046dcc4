//! Takes a listening address. `[::]` means every address of both families, on any host.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// The kernel cuts it to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// Listens on the first of these addresses that can be taken.
pub(crate) fn listen(candidates: &[SocketAddr]) -> io::Result<TcpListener> {
    match *candidates {
        [any @ SocketAddr::V6(_)] if any.ip().is_unspecified() => match on_both_families(any) {
            // The kernel has no IPv6, or a sandbox forbids it.
            Err(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, any.port()))
            }
            outcome => Ok(outcome?),
        },
        _ => TcpListener::bind(candidates),
    }
}

fn on_both_families(address: SocketAddr) -> Result<TcpListener, Errno> {
    let family = AddressFamily::INET6;
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // Otherwise `net.ipv6.bindv6only` decides.
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
