//! Draws messages from a source into its inbox, as fast as that takes them.

use std::rc::Rc;

use tokio::time::sleep;

use super::Hosted;
use super::worker::{Worker, guarded};
use crate::message::Delivery;
use crate::module::{Failure, FailureKind};
use crate::runtime::deployment::Cause;
use crate::runtime::policy::Retries;

pub async fn pump(host: &Hosted) {
    let mut retries = Retries::new(host.module().spec().hosting.retry);
    loop {
        let worker = host.worker().await;
        match guarded(draw(host, &worker, &mut retries)).await {
            Ok(None) => {}
            Ok(Some(failure)) if failure.kind == FailureKind::Permanent => host.broke(&worker, failure.reason),
            Ok(Some(failure)) => {
                host.module().set_trouble(Cause::Source, Some(failure.reason));
                tokio::select! { () = sleep(retries.missed(failure.kind)) => {}, () = host.withdrawn(&worker) => {} }
                host.pick_up_secrets(&worker);
            }
            Err(panic) => host.crashed(&worker, panic, true),
        }
    }
}

/// Ends with the source's failure, or with nothing when the instance is withdrawn.
async fn draw(host: &Hosted, worker: &Rc<Worker>, retries: &mut Retries) -> Option<Failure> {
    let mut withdrawn = std::pin::pin!(host.withdrawn(worker));
    let connected = tokio::select! {
        biased;
        () = &mut withdrawn => return None,
        connected = worker.connect() => connected,
    };
    if let Err(failure) = connected {
        return Some(failure);
    }
    host.module().set_trouble(Cause::Source, None);
    let source = worker.source()?;
    loop {
        let arrivals: Result<Vec<Delivery>, _> = tokio::select! {
            biased;
            () = &mut withdrawn => return None,
            arrivals = async {
                host.inbox.ready_for_more().await;
                source.lock().await.next().await
            } => arrivals,
        };
        match arrivals {
            Ok(mut arrivals) => {
                if !host.lets_through(&mut arrivals) {
                    return Some(Failure::transient("Its start policy is no longer active on this node"));
                }
                host.inbox.offer(arrivals).await;
            }
            Err(failure) => return Some(failure),
        }
        retries.reached();
        host.proved();
        tokio::task::consume_budget().await;
    }
}
