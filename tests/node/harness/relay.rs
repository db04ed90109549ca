//! A TCP link that a test can stall or cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

use super::free_address;
use super::listener::Listener;

/// Passes the connections made to [`Self::address`] on to a server.
pub struct Relay {
    address: SocketAddr,
    link: Arc<Link>,
    listener: Listener,
}

#[derive(Default)]
struct Link {
    to_server: Direction,
    to_client: Direction,
}

#[derive(Default)]
struct Direction {
    stalled: Mutex<bool>,
    resumed: Condvar,
}

impl Direction {
    fn set_stalled(&self, stalled: bool) {
        *self.stalled.lock() = stalled;
        self.resumed.notify_all();
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            self.resumed.wait_while(&mut self.stalled.lock(), |stalled| *stalled);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let (address, link) = (free_address(), Arc::new(Link::default()));
        let listener = Listener::open(address, {
            let link = link.clone();
            move |client| {
                let Ok(server) = TcpStream::connect(server) else { return };
                let _ = server.set_nodelay(true);
                thread::scope(|scope| {
                    scope.spawn(|| link.to_client.carry(&server, client));
                    link.to_server.carry(client, &server);
                });
            }
        });
        Self { address, link, listener }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Holds all bytes back, and leaves the connections open.
    pub fn stall(&self) {
        self.link.to_server.set_stalled(true);
        self.stall_answers();
    }

    /// Holds back only what the server sends.
    pub fn stall_answers(&self) {
        self.link.to_client.set_stalled(true);
    }

    pub fn resume(&self) {
        self.link.to_server.set_stalled(false);
        self.link.to_client.set_stalled(false);
    }

    /// Closes the connections that are open. Later ones are passed on.
    pub fn cut(&self) {
        self.listener.cut_connections();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.resume();
    }
}
