//! Copies what is intact in a damaged file into a draft.
//!
//! First come the rows that the trees still lead to. For the keys that they no longer lead to, every
//! other page is searched: rows say by their checksum which table they belong to, and blocks carry
//! their own key. Free pages, which hold older copies, are used last, and only if rows are still
//! missing. So a salvage would rather repeat a message than lose it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;

use super::audit::{Audit, Found};
use super::block::{BlockKey, PLACE};
use super::database::{Span, Tree};
use super::draft::Draft;
use super::folder::{self, DRAFT, Folder};
use super::pages::{HEADER, LEAF, METAS, Pages};
use super::queue::{self, Row};
use super::walk::{Use, Walk};
use super::{Fate, NAMELESS, QueueState, Result, Table, table};

/// Leaves a finished draft in `folder`, and gives a line for each thing that the operator should know.
/// `known` has the rows of a running node's queues, which are better than any on disk.
pub(super) fn salvage(file: &Path, folder: &Folder, known: BTreeMap<u64, Row>) -> Result<Vec<String>> {
    let pages = Pages::open(file)?;
    let mut salvage = Salvage {
        draft: Draft::new(folder)?,
        survey: Walk::latest(&pages, u64::MAX).structure(),
        gaps: Gaps::default(),
        taken: [0; _],
        ranks: HashMap::default(),
        ends: HashMap::default(),
        queues: known,
        room: folder::volume(&folder.path).1 / 4 * 3,
        notes: Vec::new(),
    };
    salvage.copy(&Table::ALL.map(Tree::Table))?;
    for (id, found) in salvage.audit(folder)?.queues {
        if let Some(row) = found.row {
            salvage.queues.entry(id).or_insert(row);
        }
    }
    salvage.copy(&[Tree::Blocks])?;
    let audit = salvage.audit(folder)?;
    salvage.recount(audit)?;

    let Salvage { draft, gaps, room, mut notes, .. } = salvage;
    for table in [Table::Flows, Table::Broker, Table::State].into_iter().filter(|it| gaps.any(Tree::Table(*it))) {
        notes.push(format!("rows of the table {} may be missing or out of date", table.name()));
    }
    if room == 0 {
        let advice = "`millrace restore` reads the file that was set aside into a data folder elsewhere";
        notes.push(format!("the volume had no room for all that is intact: {advice}"));
    }
    draft.finish()?;
    Ok(notes)
}

/// What makes two rows copies of each other. The end of a block's key changes as records leave it.
fn identity(tree: Tree, key: &[u8]) -> &[u8] {
    if tree == Tree::Blocks { &key[..key.len().min(PLACE)] } else { key }
}

/// Spans of identities, in order and apart.
#[derive(Default)]
struct Gaps(Vec<Span>);

impl Gaps {
    fn extend(&mut self, spans: impl IntoIterator<Item = Span>) {
        self.0.extend(spans.into_iter().map(|Span { tree, first, last }| Span {
            tree,
            first: identity(tree, &first).into(),
            last: identity(tree, &last).into(),
        }));
        self.0.sort();
        self.0.dedup_by(|next, span| {
            let overlaps = span.contains(next.tree, &next.first);
            if overlaps && next.last > span.last {
                span.last.clone_from(&next.last);
            }
            overlaps
        });
    }

    fn contain(&self, tree: Tree, key: &[u8]) -> bool {
        let key = identity(tree, key);
        let after = self.0.partition_point(|span| (span.tree, &span.first[..]) <= (tree, key));
        self.0[..after].last().is_some_and(|span| span.contains(tree, key))
    }

    fn any(&self, tree: Tree) -> bool {
        self.0.iter().any(|span| span.tree == tree)
    }
}

struct Salvage<'a> {
    draft: Draft,
    survey: Walk<'a>,
    gaps: Gaps,
    /// How many rows each tree has in the draft.
    taken: [u64; Tree::COUNT],
    /// Of the copies that were taken for keys in a gap. A higher rank replaces a lower.
    ranks: HashMap<(Tree, Vec<u8>), u64>,
    /// The last record of each queue that the tree leads to.
    ends: HashMap<u64, u64>,
    queues: BTreeMap<u64, Row>,
    /// What messages and dead letters may still take of the volume.
    room: u64,
    notes: Vec<String>,
}

impl Salvage<'_> {
    fn copy(&mut self, trees: &[Tree]) -> Result<()> {
        let mut walk = Walk::latest(self.survey.pages, u64::MAX);
        self.gaps.extend(self.survey.gaps.drain(..));
        for tree in trees {
            walk.tree(*tree, &mut |key, row, _| self.reached(*tree, key, row))?;
        }
        self.gaps.extend(self.survey.gaps.drain(..));
        for usage in [Use::Unknown, Use::Broken, Use::Reached, Use::Free] {
            let short = |tree: Tree| self.survey.entries(tree).is_none_or(|rows| self.taken[tree.index()] < rows);
            let wanting =
                trees.iter().copied().filter(|tree| self.survey.behind || self.gaps.any(*tree) && short(*tree));
            self.search(&wanting.collect::<Vec<_>>(), usage)?;
        }
        Ok(())
    }

    fn reached(&mut self, tree: Tree, key: &[u8], row: &[u8]) -> Result<()> {
        if !Audit::default().row(tree, key, row) {
            // The search for this gap takes what is intact in the row, or a better copy.
            let copy = BlockKey::mend(None, row).filter(|_| tree == Tree::Blocks);
            self.survey.gaps.extend(copy.map(|(key, ..)| Span::key(tree, &key.to_bytes())));
            self.survey.gaps.push(Span::key(tree, key));
            return Ok(());
        }
        if let Some(key) = BlockKey::from_bytes(key).filter(|_| tree == Tree::Blocks) {
            self.ends.insert(key.queue, key.last);
        }
        if self.gaps.contain(tree, key) { self.offer(tree, key, row, u64::MAX) } else { self.put(tree, key, row) }
    }

    /// Looks for rows of `trees` in the pages that have this use.
    fn search(&mut self, trees: &[Tree], usage: Use) -> Result<()> {
        let pages = self.survey.pages;
        // A file that was cut can end in part of a page.
        for number in (METAS..=pages.count()).take_while(|_| !trees.is_empty()) {
            if self.survey.uses.get(number as usize).copied().unwrap_or(Use::Unknown) != usage {
                continue;
            }
            let page = pages.page(number);
            let nodes = match page.kind() {
                _ if usage == Use::Broken => page.possible_nodes(),
                Some(LEAF) => page.nodes().unwrap_or_else(|| page.possible_nodes()),
                _ => Vec::new(),
            };
            for node in nodes.iter().filter(|node| !node.key.is_empty()) {
                let row = pages.value(node).bytes;
                trees.iter().try_for_each(|tree| self.stray(*tree, Some(node.key), &row))?;
            }
            if let Some(run) = page.run().filter(|run| trees.contains(&Tree::Blocks) && *run <= pages.count()) {
                let run = if run > 1 { pages.stretch(number, run as usize * pages.size) } else { page };
                self.stray(Tree::Blocks, None, run.bytes.get(HEADER..).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Takes a row that no tree leads to, if it fills a gap or comes from a commit that the snapshot lacks.
    fn stray(&mut self, tree: Tree, key: Option<&[u8]>, row: &[u8]) -> Result<()> {
        let behind = self.survey.snapshot.filter(|_| self.survey.behind);
        if let Tree::Table(table) = tree {
            let Some(key) = key.filter(|key| table::verified(table, key, row).is_some()) else { return Ok(()) };
            let stamp = table::stamp(row);
            if self.gaps.contain(tree, key) || behind.is_some_and(|snapshot| stamp > snapshot.txn) {
                self.offer(tree, key, row, stamp)?;
            }
        } else if let Some((key, block, written)) = BlockKey::mend(key, row) {
            let finished = self.queues.get(&key.queue).is_some_and(|row| key.last < row.oldest);
            let later = behind.is_some() && self.ends.get(&key.queue).is_none_or(|end| key.last > *end);
            if !finished && (later || self.gaps.contain(tree, &key.to_bytes())) {
                // A block only ever loses records, so of two whole copies the smaller is the later.
                let rank = if key.count == written { 512 - u64::from(written) } else { key.count.into() };
                self.offer(tree, &key.to_bytes(), &block, rank)?;
            }
        }
        Ok(())
    }

    fn offer(&mut self, tree: Tree, key: &[u8], row: &[u8], rank: u64) -> Result<()> {
        let identity = (tree, identity(tree, key).to_vec());
        match self.ranks.get(&identity) {
            Some(taken) if *taken >= rank => return Ok(()),
            Some(_) => {
                self.draft.clear(if tree == Tree::Blocks {
                    Span::prefix(tree, &identity.1)
                } else {
                    Span::key(tree, key)
                });
                self.taken[tree.index()] = self.taken[tree.index()].saturating_sub(1);
            }
            None => {}
        }
        self.ranks.insert(identity, rank);
        self.put(tree, key, row)
    }

    fn put(&mut self, tree: Tree, key: &[u8], row: &[u8]) -> Result<()> {
        if matches!(tree, Tree::Blocks | Tree::Table(Table::Letters)) {
            let (size, page) = (key.len() + row.len(), self.survey.pages.size);
            // LMDB gives a row of half a page or more whole pages, and leaves gaps between smaller ones.
            let size = if size < page / 2 { size * 3 / 2 } else { row.len().next_multiple_of(page) };
            self.room = self.room.saturating_sub(size as u64);
            if self.room == 0 {
                return Ok(());
            }
        }
        self.taken[tree.index()] += 1;
        self.draft.put(tree, key, row)
    }

    fn audit(&mut self, folder: &Folder) -> Result<Audit> {
        self.draft.sync()?;
        let (pages, mut audit) = (Pages::open(&folder.join(DRAFT))?, Audit::default());
        let mut walk = Walk::latest(&pages, u64::MAX);
        for tree in Tree::all() {
            walk.tree(tree, &mut |key, row, _| {
                audit.row(tree, key, row);
                Ok(())
            })?;
        }
        Ok(audit)
    }

    /// Makes every queue's counters agree with what it still holds. What is gone counts as dropped.
    fn recount(&mut self, mut audit: Audit) -> Result<()> {
        for id in self.queues.keys() {
            audit.queues.entry(*id).or_default();
        }
        let last_id = audit.queues.keys().last().map_or(0, |id| *id).max(audit.last_queue);
        self.put_value(Table::Node, queue::LAST_ID_KEY, &last_id.to_le_bytes())?;
        let (mut names, names_intact) = (BTreeSet::new(), !self.gaps.any(Tree::Table(Table::Node)));
        // Of two queues with one name, the later took it from one that was deleted.
        for (id, Found { name, counted, .. }) in audit.queues.into_iter().rev() {
            let row = self.queues.remove(&id);
            let deleted = name.is_none() && names_intact;
            let nameless = || (counted.held() > 0).then(|| format!("{NAMELESS}{id}").into());
            let name = name.or(row.as_ref().map(|row| row.name.clone())).or_else(nameless);
            let Some(name) = name.filter(|name| !deleted && names.insert(name.clone())) else {
                queue::spans(id).for_each(|span| self.draft.clear(span));
                continue;
            };
            let (said, oldest) = row.map(|row| (row.state, row.oldest)).unwrap_or_default();
            let (messages, letters) =
                (said.len.saturating_sub(counted.len), said.letters.saturating_sub(counted.letters));
            if messages + letters > 0 {
                self.notes.push(format!("{name} lost {messages} of {} messages and {letters} dead letters", said.len));
            }
            let mut counts = said.counts;
            counts.record(Fate::Dropped, messages);
            counts.received = counts.finished() + counted.len;
            let next_seq = said.next_seq.max(counted.next_seq);
            let state = QueueState { next_seq, counts, unstored: said.unstored, suspect: said.suspect, ..counted };
            self.put_value(Table::Node, &queue::name_key(id), name.as_bytes())?;
            let row = Row { name, state, oldest, ..Row::default() };
            self.put_value(Table::Queues, &id.to_be_bytes(), &row.encode())?;
        }
        Ok(())
    }

    fn put_value(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        self.draft.put(Tree::Table(table), key, &[&table::heading(table, key, value, 0), value].concat())
    }
}
