//! A module's wires, and the messages gathered for them.

use std::mem;
use std::rc::Rc;

use super::inbox::Inbox;
use crate::message::{Claim, Delivery, Message};
use crate::module::{Output, Port};

/// How many messages of one [`Output::Many`] are made before the next queues must take them.
const CHUNK: usize = 256;

pub struct Outlet {
    targets: Vec<Rc<Inbox>>,
    /// For each port, the places in `targets` that it feeds.
    ports: Vec<Vec<usize>>,
}

impl Outlet {
    /// `wires` names, for each port, places in `inboxes`.
    pub fn new(wires: &[Vec<usize>], inboxes: &[Rc<Inbox>]) -> Self {
        let mut modules = wires.concat();
        modules.sort_unstable();
        modules.dedup();
        let place = |module: &usize| modules.partition_point(|other| other < module);
        Self {
            ports: wires.iter().map(|port| port.iter().map(place).collect()).collect(),
            targets: modules.iter().map(|module| inboxes[*module].clone()).collect(),
        }
    }

    pub fn gather(&self) -> Outgoing<'_> {
        Outgoing { outlet: self, gathered: self.targets.iter().map(|_| Vec::new()).collect(), expected: 0 }
    }
}

/// Gathers by target and not by port, so that two ports wired to one module keep their order.
pub struct Outgoing<'a> {
    outlet: &'a Outlet,
    gathered: Vec<Vec<Delivery>>,
    expected: usize,
}

impl Outgoing<'_> {
    /// Says how many messages are about to be pushed.
    pub fn expect(&mut self, messages: usize) {
        self.expected = messages;
    }

    /// A message that leaves by an unwired port is finished.
    pub fn push(&mut self, port: Port, message: Message, mut claim: Claim) {
        let Some((last, others)) = self.outlet.ports[port.0].split_last() else { return claim.done() };
        for target in others {
            self.add(*target, Delivery { message: message.clone(), claim: claim.fork() });
        }
        self.add(*last, Delivery { message, claim });
    }

    /// Sends on what a module made of `delivery`, unless that is many messages: those are given back.
    pub fn push_output(&mut self, delivery: Delivery, output: Output) -> Option<Many> {
        match output {
            Output::Nothing => delivery.claim.done(),
            Output::Pass(port) => self.push(port, delivery.message, delivery.claim),
            Output::One(port, message) => self.push(port, message, delivery.claim),
            Output::Many(port, messages) => return Some(Many { port, messages, claim: delivery.claim }),
        }
        None
    }

    pub async fn push_many(&mut self, mut many: Many) {
        for (message, count) in many.messages.zip(1..) {
            self.push(many.port, message, many.claim.fork());
            if count % CHUNK == 0 {
                self.flush().await;
                tokio::task::consume_budget().await;
            }
        }
        many.claim.done();
    }

    /// Ends when every target has taken its messages.
    pub async fn flush(&mut self) {
        for (target, gathered) in self.outlet.targets.iter().zip(&mut self.gathered) {
            if !gathered.is_empty() {
                target.offer(mem::take(gathered)).await;
            }
        }
    }

    fn add(&mut self, target: usize, delivery: Delivery) {
        let gathered = &mut self.gathered[target];
        if gathered.capacity() == 0 {
            gathered.reserve(self.expected);
        }
        gathered.push(delivery);
    }
}

pub struct Many {
    port: Port,
    messages: Box<dyn Iterator<Item = Message>>,
    claim: Claim,
}
