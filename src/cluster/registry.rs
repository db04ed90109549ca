//! The actor that carries out the decisions: it watches the registry, makes the swaps and keeps time.

use actix::{Actor, ActorFutureExt, Arbiter, AsyncContext, Context, StreamHandler, WrapFuture};
use futures_util::stream;
use rustix::time::{ClockId, clock_gettime};

use super::Cluster;
use super::decisions::{BACK_OFF, Moment, Write};
use super::records::Record;
use crate::backbone::{BackboneError, Change, Entry};

/// How often the registry looks at the time, in each `leaseTimeout`.
const LOOKS_PER_TIMEOUT: u32 = 32;

#[cfg(target_os = "linux")]
const COUNTS_SUSPEND: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SUSPEND: ClockId = ClockId::Monotonic;

/// `Instant` stands still while the machine is suspended, and the other nodes' clocks do not.
pub fn now() -> Moment {
    clock_gettime(COUNTS_SUSPEND).try_into().expect("the time since boot is not negative")
}

pub struct Registry {
    cluster: Cluster,
}

struct Wake;

impl Registry {
    pub fn start(cluster: Cluster) {
        // Renewals must not wait behind other work.
        let thread = if cluster.backbone().shared { Arbiter::new().handle() } else { Arbiter::current() };
        Self::start_in_arbiter(&thread, |_| Self { cluster });
    }

    fn look(&mut self, ctx: &mut Context<Self>) {
        let writes = self.cluster.0.decisions.lock().plan(now());
        writes.into_iter().for_each(|write| self.swap(write, ctx));
        self.cluster.publish();
    }

    fn swap(&self, write: Write, ctx: &mut Context<Self>) {
        let cluster = self.cluster.clone();
        let swap = async move {
            let (kv, key) = (&cluster.backbone().kv, write.record.key());
            let outcome = kv.swap(&key, write.expected, Some(write.record.value())).await;
            // The watch may be silent, and then nothing else would bring the revision to swap at.
            if outcome == Err(BackboneError::Conflict)
                && let Ok(Some(entry)) = kv.get(&key).await
            {
                see(&cluster, &entry);
            }
            cluster.0.decisions.lock().settle(write, outcome.as_ref().ok().copied(), now());
            outcome
        };
        ctx.spawn(swap.into_actor(self).map(|outcome, this, ctx| {
            if outcome.is_err() {
                ctx.run_later(BACK_OFF, Self::look);
            }
            this.look(ctx);
        }));
    }
}

fn see(cluster: &Cluster, entry: &Entry) {
    if let Some(record) = Record::read(entry) {
        cluster.0.decisions.lock().picture.see(record, entry.revision, now());
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let backbone = self.cluster.backbone();
        ctx.add_stream(backbone.kv.watch(&Record::prefix()));
        ctx.add_stream(stream::unfold(self.cluster.clone(), async |cluster| {
            cluster.0.wake.notified().await;
            Some((Wake, cluster))
        }));
        if backbone.shared {
            ctx.run_interval(self.cluster.0.settings.cluster.lease_timeout.0 / LOOKS_PER_TIMEOUT, Self::look);
        }
    }
}

impl StreamHandler<Change> for Registry {
    fn handle(&mut self, change: Change, ctx: &mut Context<Self>) {
        match change {
            Change::Listed(entries) => {
                let records = entries.iter().filter_map(|entry| Some((Record::read(entry)?, entry.revision)));
                self.cluster.0.decisions.lock().picture.replace(records, now());
            }
            Change::Put(entry) => see(&self.cluster, &entry),
            Change::Deleted { .. } => {}
        }
        self.look(ctx);
    }
}

impl StreamHandler<Wake> for Registry {
    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.look(ctx);
    }
}
