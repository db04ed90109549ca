//! Gives a drained backlog's space back to the volume: LMDB reuses free pages but never shrinks its file.
//!
//! The writer copies the store to a draft in short steps between its commits, and copies again whatever
//! those commits change. The store's file is whole until one rename replaces it with the synced draft.

use std::mem;
use std::time::{Duration, Instant};

use super::database::{Span, Tree, cushion};
use super::draft::Draft;
use super::folder::Folder;
use super::{Result, View};

/// Less than this is not worth a copy.
const LEAST_WASTE: u64 = 4 << 20;
/// How long the file must stay mostly free, with no drain going on.
const SETTLE: Duration = Duration::from_secs(2);
/// The gap between compactions, which doubles while a load keeps refilling the file.
const SHORTEST_GAP: Duration = Duration::from_secs(5);
const LONGEST_GAP: Duration = Duration::from_secs(300);
/// What one step copies.
const STEP: usize = 2 << 20;

/// Decides when to compact.
#[derive(Default)]
pub(super) struct Schedule {
    /// Since when the file has been mostly free, and what it held then.
    wasteful: Option<(Instant, u64)>,
    /// The last attempt, and the gap to keep after it.
    last: Option<(Instant, Duration)>,
}

impl Schedule {
    pub fn observe(&mut self, now: Instant, live: u64, extent: u64) {
        if extent < live * 4 || extent < live + cushion(live) + LEAST_WASTE {
            self.wasteful = None;
        } else if self.wasteful.is_none_or(|(_, before)| live + before / 16 + LEAST_WASTE / 4 < before) {
            self.wasteful = Some((now, live));
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let settled = self.wasteful?.0 + SETTLE;
        Some(self.last.map_or(settled, |(at, gap)| settled.max(at + gap)))
    }

    pub fn attempted(&mut self, now: Instant) {
        let soon = self.last.filter(|(at, gap)| now < *at + *gap * 3);
        self.last = Some((now, soon.map_or(SHORTEST_GAP, |(_, gap)| LONGEST_GAP.min(gap * 2))));
    }
}

pub(super) struct Compaction {
    draft: Draft,
    /// What is still to be copied, last first.
    left: Vec<Span>,
    /// What commits have changed since the last step.
    changed: Vec<Span>,
}

impl Compaction {
    pub fn new(folder: &Folder) -> Result<Self> {
        let mut left: Vec<_> = Tree::all().map(|tree| Span::prefix(tree, &[])).collect();
        left.reverse();
        Ok(Self { draft: Draft::new(folder)?, left, changed: Vec::new() })
    }

    pub fn note(&mut self, changed: Vec<Span>) {
        self.changed.extend(changed);
    }

    /// Says whether the draft has caught up with `view`.
    pub fn step(&mut self, view: &View) -> Result<bool> {
        let mut changed = mem::take(&mut self.changed);
        changed.sort();
        changed.dedup();
        for span in changed {
            self.draft.clear(span.clone());
            self.copy(view, &span, &mut { usize::MAX })?;
        }
        let mut budget = STEP;
        while let Some(span) = self.left.pop() {
            if let Some(first) = self.copy(view, &span, &mut budget)? {
                self.left.push(Span { first, ..span });
                break;
            }
        }
        // Syncing each step keeps the last one, during which nothing can be written, short.
        self.draft.sync()?;
        Ok(self.left.is_empty())
    }

    /// Gives the key at which the budget ran out.
    fn copy(&mut self, view: &View, span: &Span, budget: &mut usize) -> Result<Option<Vec<u8>>> {
        for row in view.database.rows(span.tree).range(view.lmdb, &span.bounds())? {
            let (key, row) = row?;
            if *budget == 0 {
                return Ok(Some(key.into()));
            }
            *budget = budget.saturating_sub(key.len() + row.len());
            view.database.touch(row.len());
            self.draft.put(span.tree, key, row)?;
        }
        Ok(None)
    }

    pub fn finish(self) -> Result<()> {
        self.draft.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    /// The seconds at which a store compacts, given what it holds in each second.
    fn compactions(load: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (start, mut schedule, mut extent, mut seconds) = (Instant::now(), Schedule::default(), 0, Vec::new());
        for (second, live) in (0..).zip(load) {
            let now = start + Duration::from_secs(second);
            extent = live.max(extent);
            schedule.observe(now, live, extent);
            if schedule.due().is_some_and(|due| due <= now) {
                schedule.attempted(now);
                extent = live;
                seconds.push(second);
            }
        }
        seconds
    }

    #[test]
    fn a_long_drain_is_followed_by_one_compaction() {
        let drain = (0..=100).rev().map(|left| left * 10 * MB);
        assert_eq!(compactions(drain.chain([0; 600])), [102]);
    }

    #[test]
    fn a_backlog_that_stays_is_never_copied() {
        assert_eq!(compactions((0..600).map(|second| (500 + second % 7 * 50) * MB)), [0; 0]);
    }

    #[test]
    fn bursts_that_keep_refilling_the_file_make_compactions_rare() {
        let hour = compactions((0..3600).map(|second| if second % 5 == 0 { 100 * MB } else { 0 }));
        assert!((10..20).contains(&hour.len()), "{hour:?}");
    }
}
