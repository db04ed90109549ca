//! Checks that a flow still makes sense when its modules run on different nodes.

use super::Graph;
use crate::flow::QueueMode;

/// Where the messages that leave a module may come from.
#[derive(Clone, Copy, Default)]
struct Reach {
    /// A source that runs on every node, with no gate since.
    everywhere: Option<usize>,
    /// A source whose work moves from node to node.
    moving: Option<usize>,
}

impl Graph<'_, '_> {
    pub(super) fn check_placement(&mut self, order: &[usize]) {
        let mut leaving = vec![Reach::default(); self.drafts.len()];
        for &module in order {
            let draft = &self.drafts[module];
            let Some(profile) = draft.profile() else { continue };
            let inputs = || self.inputs[module].iter().map(|wire| leaving[wire.from]);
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
            if let Some(source) = moving.filter(|_| profile.stateful).map(|source| &self.drafts[source].key) {
                let message =
                    format_args!("its state stays on this node, but `{source}` shares the messages among nodes");
                self.faults.advise(
                    &draft.place,
                    message,
                    "put it before the work is shared out, or keep the state in a `table`",
                );
            }
            leaving[module] = Reach { everywhere: everywhere.filter(|_| !placed), moving };
        }
    }
}
