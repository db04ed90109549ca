//! Checks that a flow still makes sense when its modules run on different nodes.

use super::Graph;
use crate::flow::{QueueMode, Start};

/// Where the messages that leave a module may come from.
#[derive(Clone, Default)]
struct Reach {
    /// A source that runs on every node, with no gate since.
    everywhere: Option<usize>,
    /// The nearest modules with a start policy, one for each policy.
    gates: Vec<usize>,
    /// A source whose work moves from node to node.
    moving: Option<usize>,
}

impl Graph<'_, '_> {
    pub(super) fn check_placement(&mut self, order: &[usize]) {
        let mut leaving = vec![Reach::default(); self.drafts.len()];
        for &module in order {
            let draft = &self.drafts[module];
            let Some(profile) = draft.profile() else { continue };
            let inputs = || self.inputs[module].iter().map(|wire| &leaving[wire.from]);
            let (is_source, placed) = (draft.is_source() == Some(true), draft.shared.start.is_placed());
            let everywhere = if is_source { Some(module) } else { inputs().find_map(|input| input.everywhere) };
            let moving = if profile.shares_work { Some(module) } else { inputs().find_map(|input| input.moving) };

            let fills_up = placed && !is_source && !profile.filters_by_policy && draft.shared.mode() == QueueMode::Wait;
            if let Some(source) = everywhere.filter(|_| fills_up).map(|source| &self.drafts[source].key) {
                let message = format_args!("`{source}` runs on every node, so this queue would fill up on standby");
                let advice = format_args!(
                    "give `{source}` the same `start`, put a `cluster-state-filter` between them, \
                     or set a `queue.mode` that drops"
                );
                self.faults.advise(&draft.place_of("start"), message, advice);
            }
            let mut gates: Vec<_> = inputs().flat_map(|input| input.gates.iter().copied()).collect();
            let start = |module: &usize| &self.drafts[*module].shared.start;
            gates.sort_by_key(|gate| start(gate).to_string());
            gates.dedup_by_key(|gate| start(gate));
            if let Some(other) = gates.iter().find(|gate| fills_up && *start(gate) != draft.shared.start) {
                let other = &self.drafts[*other].key;
                let message =
                    format_args!("`{other}` may be active on another node, so this queue would fill up on standby");
                self.faults.advise(
                    &draft.place_of("start"),
                    message,
                    format_args!("give it the same `start` as `{other}`"),
                );
            }
            if let Some(setting) = profile.differs_by_node.filter(|_| draft.shared.start == Start::SingleNode) {
                let message = format_args!(
                    "its default {setting} differs by node, so the next owner would not carry on where it stops"
                );
                self.faults.advise(&draft.place_of("start"), message, format_args!("set `{setting}`"));
            }
            if let Some(source) = moving.filter(|_| profile.stateful).map(|source| &self.drafts[source].key) {
                let message =
                    format_args!("its state stays on this node, but `{source}` shares the messages among nodes");
                self.faults.advise(
                    &draft.place,
                    message,
                    "put it before the work is shared out, or keep the state in a `table`",
                );
            }
            leaving[module] = Reach {
                everywhere: everywhere.filter(|_| !placed),
                gates: if placed { vec![module] } else { gates },
                moving,
            };
        }
    }
}
