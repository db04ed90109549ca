//! What becomes of a flow's queues when its modules change.

use std::collections::{BTreeMap, BTreeSet};

use crate::flow::ModuleSpec;
use crate::message::{FlowId, ModuleKey};
use crate::runtime::Orphan;
use crate::runtime::deployment::{queue_names, queue_prefix};
use crate::store::{Queue, QueueState, Result, Store, Txn};

/// A module, and the key whose data it takes over.
pub type Heir<'a> = (&'a ModuleSpec, Option<&'a ModuleKey>);

pub struct Succession {
    /// Queues that no module of the next version takes over.
    pub leaving: Vec<Queue>,
    /// Queues with their next names.
    pub moving: Vec<(Queue, String)>,
}

impl Succession {
    pub fn plan(store: &Store, flow: &FlowId, next: &[Heir]) -> Self {
        let mut present: BTreeMap<_, _> =
            store.queues(&queue_prefix(flow)).into_iter().map(|queue| (queue.name().to_string(), queue)).collect();
        let (mut moving, mut kept) = (Vec::new(), BTreeSet::new());
        for (spec, former) in next {
            let mut formers = former.map(|former| queue_names(flow, former, spec)).into_iter().flatten();
            for name in queue_names(flow, &spec.key, spec) {
                // Whatever is under the next name already gives way, and so counts as leaving.
                match formers.next().and_then(|former| present.remove(&former)) {
                    Some(queue) => moving.push((queue, name)),
                    None => drop(kept.insert(name)),
                }
            }
        }
        Self {
            leaving: present.into_iter().filter(|(name, _)| !kept.contains(name)).map(|(_, queue)| queue).collect(),
            moving,
        }
    }

    pub fn is_leaving(&self, queue: &Queue) -> bool {
        self.leaving.iter().any(|leaving| leaving.id() == queue.id())
    }

    /// What the leaving queues hold, in the states that `state` gives.
    pub fn orphans(&self, state: impl Fn(&Queue) -> QueueState) -> Vec<Orphan> {
        let mut orphans = BTreeMap::new();
        for queue in &self.leaving {
            let (state, name) = (state(queue), queue.name());
            let mut parts = name.split('/').skip(2);
            let (module, is_state) = (parts.next().unwrap_or_default().to_owned(), parts.next().is_some());
            let orphan = orphans.entry(module.clone()).or_insert(Orphan {
                module,
                queued: 0,
                dead_letters: 0,
                open_state: false,
            });
            orphan.dead_letters += state.letters;
            orphan.queued += if is_state { 0 } else { state.len };
            orphan.open_state |= is_state && state.len > 0;
        }
        orphans.into_values().filter(|it| it.queued > 0 || it.dead_letters > 0 || it.open_state).collect()
    }

    /// Deletes and renames the queues, unless that would orphan something: then it gives what.
    pub fn apply(&self, txn: &mut Txn, discard: bool) -> Result<Vec<Orphan>> {
        let orphans = if discard { Vec::new() } else { self.orphans(|queue| txn.state(queue)) };
        if orphans.is_empty() {
            self.leaving.iter().try_for_each(|queue| txn.delete_queue(queue))?;
            self.moving.iter().for_each(|(queue, name)| txn.rename_queue(queue, name));
        }
        Ok(orphans)
    }
}
