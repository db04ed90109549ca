//! What becomes of a flow's queues when its modules change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use crate::message::{FlowId, ModuleKey};
use crate::runtime::Orphan;
use crate::runtime::deployment::{queue_name, queue_prefix};
use crate::store::{Queue, QueueState, Result, Store, Table, Txn, View};

#[derive(Clone)]
pub struct Succession {
    /// Queues that no module of the next version takes over.
    pub leaving: Vec<Queue>,
    /// Queues with their next names.
    pub moving: Vec<(Queue, String)>,
}

impl Succession {
    /// `next` gives each module of the next version, and the key whose data it takes over.
    pub fn plan<'a>(
        store: &Store,
        flow: &FlowId,
        next: impl Iterator<Item = (&'a ModuleKey, Option<&'a ModuleKey>)>,
    ) -> Self {
        let mut present: BTreeMap<_, _> =
            store.queues(&queue_prefix(flow)).into_iter().map(|queue| (queue.name().to_string(), queue)).collect();
        let (mut moving, mut kept) = (Vec::new(), BTreeSet::new());
        for (key, former) in next {
            let name = queue_name(flow, key);
            // Whatever is under the next name already gives way, and so counts as leaving.
            match former.and_then(|former| present.remove(&queue_name(flow, former))) {
                Some(queue) => moving.push((queue, name)),
                None => drop(kept.insert(name)),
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
    pub fn orphans(&self, view: &View, state: impl Fn(&Queue) -> QueueState) -> Result<Vec<Orphan>> {
        let mut orphans = Vec::new();
        for queue in &self.leaving {
            let (state, name, mut open_state) = (state(queue), queue.name(), false);
            view.scan(Table::State, &queue.state_key(&[]), |_, _| {
                open_state = true;
                ControlFlow::Break(())
            })?;
            if state.len > 0 || state.letters > 0 || open_state {
                let module = name.rsplit('/').next().unwrap_or_default().into();
                orphans.push(Orphan { module, queued: state.len, dead_letters: state.letters, open_state });
            }
        }
        Ok(orphans)
    }

    /// Deletes and renames the queues, unless that would orphan something: then it gives what.
    pub fn apply(&self, txn: &mut Txn, discard: bool) -> Result<Vec<Orphan>> {
        let orphans = if discard { Vec::new() } else { self.orphans(&txn.view(), |queue| txn.state(queue))? };
        if orphans.is_empty() {
            self.leaving.iter().try_for_each(|queue| txn.delete_queue(queue))?;
            self.moving.iter().for_each(|(queue, name)| txn.rename_queue(queue, name));
        }
        Ok(orphans)
    }
}
