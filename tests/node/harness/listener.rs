//! A TCP listener with a thread per connection, which can go away as a crashed server does.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::eventually;

/// Dropping it closes the port and every connection.
pub struct Listener {
    address: SocketAddr,
    shared: Arc<Shared>,
    accepting: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    closing: AtomicBool,
    open: Mutex<HashMap<usize, Arc<TcpStream>>>,
}

impl Listener {
    pub fn open(address: SocketAddr, serve: impl Fn(&TcpStream) + Send + Sync + 'static) -> Self {
        // A child that another test is starting holds a copy of a closed listener for a moment.
        let listener = eventually(&format!("{address} is free"), || TcpListener::bind(address));
        let shared = Arc::new(Shared::default());
        let accepting = thread::spawn({
            let shared = shared.clone();
            move || accept(&listener, &shared, Arc::new(serve))
        });
        Self { address, shared, accepting: Some(accepting) }
    }

    pub fn cut_connections(&self) {
        for stream in self.shared.open.lock().values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>, serve: Arc<dyn Fn(&TcpStream) + Send + Sync>) {
    for (number, stream) in listener.incoming().flatten().map(Arc::new).enumerate() {
        if shared.closing.load(Ordering::SeqCst) {
            return;
        }
        let _ = stream.set_nodelay(true);
        shared.open.lock().insert(number, stream.clone());
        let (shared, serve) = (shared.clone(), serve.clone());
        thread::spawn(move || {
            serve(&stream);
            shared.open.lock().remove(&number);
        });
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::SeqCst);
        // Only a connection wakes the accepting thread.
        let _ = TcpStream::connect(self.address);
        let _ = self.accepting.take().map(JoinHandle::join);
        self.cut_connections();
    }
}
