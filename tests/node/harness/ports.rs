//! Ports that stay a test's own, even while nothing listens on them.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the range from which the kernel serves port 0 and outgoing connections.
const PORTS: Range<u16> = 10_000..30_000;

thread_local! {
    /// The UDP port of the same number is the lock: every process sees it, and none can leave it behind.
    static LOCKS: RefCell<Vec<UdpSocket>> = const { RefCell::new(Vec::new()) };
}

/// A TCP port on 127.0.0.1 that no other test, in any process, is given until the calling thread ends.
pub fn free_port() -> u16 {
    free_address().port()
}

/// [`free_port`], as an address.
pub fn free_address() -> SocketAddr {
    for _ in PORTS {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)));
        if let Ok(lock) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            LOCKS.with_borrow_mut(|locks| locks.push(lock));
            return address;
        }
    }
    panic!("no free port in {PORTS:?}");
}
