//! Sends on what a stateful transform has committed. A record is a port (1 byte) and a message.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Hosted;
use super::spool::{StoredClaims, decode};
use crate::message::{Claim, Message};
use crate::module::Port;
use crate::store::{self, Queue, View};

const READ_RECORDS: usize = 1024;
const READ_BYTES: usize = 1 << 20;

pub fn encode(port: Port, message: &Message, out: &mut Vec<u8>) {
    out.push(port.0 as u8);
    message.encode(out);
}

/// One read's worth of records from `from` on.
pub fn read<T>(view: &View, queue: &Queue, from: u64, decode: fn(&[u8]) -> T) -> store::Result<Vec<(u64, T)>> {
    let (mut records, mut bytes) = (Vec::new(), 0);
    view.records(queue, from, |seq, record| {
        records.push((seq, decode(record)));
        bytes += record.len();
        if records.len() < READ_RECORDS && bytes < READ_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    Ok(records)
}

/// Runs until the flow drains. What is unfinished then is sent again at the next start.
pub async fn empty(host: &Hosted, outbox: &Queue) {
    let (again, mut wanted_again) = mpsc::unbounded_channel();
    let (claims, mut out, mut cursor) =
        (Arc::new(StoredClaims { queue: outbox.clone(), again }), host.outlet.gather(), 0);
    while host.inbox.spool.is_reading() {
        let (changed, state) = (outbox.changed(), outbox.state());
        if state.len == 0 || cursor >= state.next_seq {
            tokio::select! { () = changed => {}, Some(seq) = wanted_again.recv(), if !host.inbox.is_draining() => cursor = cursor.min(seq) }
            continue;
        }
        let queue = outbox.clone();
        let reading = host
            .inbox
            .spool
            .store
            .fetch(move |view| read(view, &queue, cursor, |record| (Port(record[0].into()), decode(&record[1..]))));
        let Ok(records) = reading.await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        cursor = records.last().map_or(state.next_seq, |(seq, _)| seq + 1);
        out.expect(records.len());
        for (seq, (port, message)) in records.into_iter().filter(|_| host.inbox.spool.is_reading()) {
            out.push(port, message, Claim::new(claims.clone(), seq));
        }
        out.flush().await;
    }
}
