//! Many connections on one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::retry_on_intr;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use crate::Result;

const TIMER: u64 = u64::MAX;

pub struct Links {
    links: Vec<Link>,
    epoll: OwnedFd,
    events: Vec<Event>,
    timer: OwnedFd,
    /// One buffer serves every connection, so that it stays in the processor's cache.
    input: Vec<u8>,
}

struct Link {
    socket: TcpStream,
    /// The start of a packet whose end has not arrived.
    partial: Vec<u8>,
    output: Vec<u8>,
    blocked: bool,
}

impl Links {
    /// The connections are known by their places in `sockets`.
    pub fn over(sockets: Vec<TcpStream>) -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        for (index, socket) in (0..).zip(&sockets) {
            socket.set_nodelay(true)?;
            socket.set_nonblocking(true)?;
            epoll::add(&epoll, socket, EventData::new_u64(index), EventFlags::IN)?;
        }
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), EventFlags::IN)?;
        let link = |socket| Link { socket, partial: Vec::new(), output: Vec::new(), blocked: false };
        let links = sockets.into_iter().map(link).collect();
        Ok(Self { links, epoll, events: Vec::with_capacity(256), timer, input: vec![0; 256 << 10] })
    }

    /// Ends a wait at every `interval`, which epoll's own timeout is too coarse for.
    pub fn tick_every(&self, interval: Duration) -> Result<()> {
        let every = interval.try_into()?;
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &Itimerspec { it_interval: every, it_value: every })?;
        Ok(())
    }

    /// Sends what `write` appends. What the socket does not take goes out during later waits.
    pub fn send(&mut self, index: usize, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        write(&mut self.links[index].output);
        if self.links[index].blocked { Ok(()) } else { self.flush(index) }
    }

    /// Waits for input, and hands it to `take`, which may append an answer and returns how many bytes it used.
    /// Returns whether there was any.
    pub fn wait(
        &mut self,
        timeout: Duration,
        mut take: impl FnMut(usize, &[u8], &mut Vec<u8>) -> Result<usize>,
    ) -> Result<bool> {
        let timeout = timeout.try_into()?;
        retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&timeout)))?;
        let mut heard = false;
        while let Some(Event { flags, data, .. }) = self.events.pop() {
            if data.u64() == TIMER {
                rustix::io::read(&self.timer, &mut [0; 8])?;
                continue;
            }
            let index = data.u64() as usize;
            if flags != EventFlags::OUT {
                let Link { socket, partial, output, .. } = &mut self.links[index];
                self.input[..partial.len()].copy_from_slice(partial);
                let end = match socket.read(&mut self.input[partial.len()..])? {
                    0 => return Err("the server closed a connection".into()),
                    length => partial.len() + length,
                };
                let used = take(index, &self.input[..end], output)?;
                self.input[used..end].clone_into(partial);
                heard = true;
            }
            self.flush(index)?;
        }
        Ok(heard)
    }

    fn flush(&mut self, index: usize) -> Result<()> {
        let Link { socket, output, blocked, .. } = &mut self.links[index];
        if output.is_empty() {
            return Ok(());
        }
        match socket.write(output) {
            Ok(length) => drop(output.drain(..length)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        if *blocked == output.is_empty() {
            *blocked = !*blocked;
            let flags = if *blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&self.epoll, socket, EventData::new_u64(index as u64), flags)?;
        }
        Ok(())
    }
}
