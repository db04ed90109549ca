//! Gathers the wake-ups that cross between an HTTP worker and other threads.
//!
//! Waking a task on another thread costs a system call. So one commit wakes the relay once, and the
//! relay wakes the connections from within their own thread. In the other direction, the relay's
//! turn comes after every connection that is ready, so the flow wakes once to a whole batch.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Relay(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    wakers: Vec<Waker>,
    /// The relay's own task, unless it is already woken.
    asleep: Option<Waker>,
}

impl Relay {
    pub fn of_this_worker() -> Arc<Self> {
        thread_local!(static RELAY: Arc<Relay> = Relay::start());
        RELAY.with(Arc::clone)
    }

    pub fn wake(&self, waker: Waker) {
        let asleep = {
            let mut pending = self.0.lock();
            pending.wakers.push(waker);
            pending.asleep.take()
        };
        if let Some(relay) = asleep {
            relay.wake();
        }
    }

    fn start() -> Arc<Self> {
        let relay = Arc::new(Self::default());
        let (own, mut due) = (relay.clone(), Vec::new());
        actix_rt::spawn(poll_fn(move |cx| {
            {
                let mut pending = own.0.lock();
                mem::swap(&mut pending.wakers, &mut due);
                pending.asleep = Some(cx.waker().clone());
            }
            due.drain(..).for_each(Waker::wake);
            Poll::<()>::Pending
        }));
        relay
    }
}
