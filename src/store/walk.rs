//! Follows a snapshot's trees through [`Pages`], and notes whatever would mislead LMDB.

use super::Result;
use super::database::{Span, Tree};
use super::pages::{BIG, BRANCH, LEAF, METAS, NAMED, Node, Pages, Root, Snapshot, u64_at};

/// LMDB's own limit on the depth of a tree.
const DEEPEST: u16 = 32;
/// The flag that makes the keys of the list of free pages sort as numbers.
const NUMBERED: u16 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Use {
    Unknown,
    Reached,
    /// A tree leads to it, but it is not the page that belongs there.
    Broken,
    Free,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The names and roots of the other trees.
    Main,
    Free,
    Rows(Tree),
}

/// Takes a key, its row, and the bytes that the walk has read so far.
type Visit<'v> = dyn FnMut(&[u8], &[u8], u64) -> Result<()> + 'v;

pub(super) struct Walk<'a> {
    pub pages: &'a Pages,
    pub snapshot: Option<Snapshot>,
    /// Whether the last commit may be missing from the snapshot.
    pub behind: bool,
    roots: [Option<Root>; Tree::COUNT],
    pub uses: Vec<Use>,
    pub faults: Vec<String>,
    /// The keys that the trees no longer lead to.
    pub gaps: Vec<Span>,
    read: u64,
    /// The walk ends, without a fault, when it has read this many bytes.
    budget: u64,
}

impl<'a> Walk<'a> {
    /// Of the last commit in a file that nobody is writing.
    pub fn latest(pages: &'a Pages, budget: u64) -> Self {
        let snapshots = pages.snapshots();
        let mut walk = Self::of(pages, snapshots.last().copied(), budget);
        if !matches!(snapshots[..], [older, newer] if older.txn + 1 == newer.txn) {
            walk.behind = true;
            walk.faults.insert(0, "the start of the file is damaged".into());
        }
        walk
    }

    pub fn of(pages: &'a Pages, snapshot: Option<Snapshot>, budget: u64) -> Self {
        let (uses, faults, gaps) = (vec![Use::Unknown; pages.count() as usize], Vec::new(), Vec::new());
        let mut walk = Self { pages, snapshot, behind: false, roots: [None; _], uses, faults, gaps, read: 0, budget };
        let mut roots = walk.roots;
        if let Some(snapshot) = snapshot {
            let mut note = |name: &[u8], root: &[u8], _| {
                if let Some(tree) = Tree::all().find(|tree| tree.name().as_bytes() == name) {
                    roots[tree.index()] = Root::parse(root);
                }
                Ok(())
            };
            walk.root(Kind::Main, snapshot.main, &mut note).expect("only a visit can fail");
        }
        walk.roots = roots;
        walk
    }

    /// About how many bytes walking every tree reads.
    pub fn total(&self) -> u64 {
        let pages = self.roots.iter().flatten().map(|root| root.pages.min(self.pages.count())).sum::<u64>();
        pages * self.pages.size as u64
    }

    /// How many rows the tree should have.
    pub fn entries(&self, tree: Tree) -> Option<u64> {
        self.roots[tree.index()].map(|root| root.entries)
    }

    /// Visits a tree's rows in order. Their checksums are the visitor's business.
    pub fn tree(&mut self, tree: Tree, visit: &mut Visit) -> Result<()> {
        match self.roots[tree.index()] {
            Some(root) => self.root(Kind::Rows(tree), root, visit),
            None => {
                self.fault(Kind::Rows(tree), "its root is lost".into(), &[], None);
                Ok(())
            }
        }
    }

    /// Walks the trees, without looking into their rows, and then the list of free pages.
    pub fn structure(mut self) -> Self {
        for tree in Tree::all() {
            self.tree(tree, &mut |_, _, _| Ok(())).expect("only a visit can fail");
        }
        self.free_pages();
        self
    }

    /// Call it after the trees, so that it can tell a page that is both free and in use.
    pub fn free_pages(&mut self) {
        let Some(snapshot) = self.snapshot else { return };
        // LMDB does not write a page that it took and freed within a commit, so a sound file can
        // end early. It was cut only if a missing page is not free.
        let missing = snapshot.last_page.saturating_add(1).saturating_sub(self.pages.count());
        self.budget = if missing > 0 { u64::MAX } else { self.budget };
        let (mut free, mut sound, faults) = (Vec::new(), true, self.faults.len());
        let mut collect = |_: &[u8], list: &[u8], _| {
            let count = u64_at(list, 0).filter(|count| *count < list.len() as u64 / 8);
            sound &= count.is_some();
            free.extend((1..=count.unwrap_or(0)).filter_map(|at| u64_at(list, at as usize * 8)));
            Ok(())
        };
        self.root(Kind::Free, snapshot.free, &mut collect).expect("only a visit can fail");
        free.sort_unstable();
        let unused = |page: &u64| {
            (METAS..=snapshot.last_page).contains(page)
                && self.uses.get(*page as usize).is_none_or(|it| *it == Use::Unknown)
        };
        if !(sound && free.iter().all(unused) && free.is_sorted_by(|a, b| a < b)) {
            self.faults.push("the list of free pages is damaged".into());
        }
        let (inside, beyond) = free.split_at(free.partition_point(|page| *page < self.pages.count()));
        if self.faults.len() == faults {
            inside.iter().for_each(|page| self.uses[*page as usize] = Use::Free);
        }
        if (beyond.len() as u64) < missing {
            self.faults.insert(0, format!("the file is cut short by {missing} pages"));
        }
    }

    fn root(&mut self, kind: Kind, root: Root, visit: &mut Visit) -> Result<()> {
        let (faults, start) = (self.faults.len(), self.read);
        let entries = match (root.page, root.depth) {
            (u64::MAX, 0) => 0,
            (page, depth) => self.page(kind, page, depth.min(DEEPEST), (&[], None), visit)?,
        };
        // The flags of the free list's root also hold those of the environment.
        let flags = if kind == Kind::Free { root.flags & 0x7e == NUMBERED } else { root.flags == 0 };
        let found = (entries, (self.read - start) / self.pages.size as u64);
        let counts =
            if self.read < self.budget { found == (root.entries, root.pages) } else { root.pages < self.pages.count() };
        if self.faults.len() == faults && !(flags && counts) {
            self.fault(kind, "its root does not match its pages".into(), &[], None);
        }
        Ok(())
    }

    /// Counts the rows under a page, whose keys must lie from `low` to just before `high`.
    fn page(&mut self, kind: Kind, number: u64, depth: u16, (low, high): Keys, visit: &mut Visit) -> Result<u64> {
        if self.read >= self.budget {
            return Ok(0);
        }
        let page = self.pages.page(number);
        self.read += self.pages.size as u64;
        let fresh = self.claim(number);
        let expected = if depth > 1 { BRANCH } else { LEAF };
        let nodes = page.nodes().filter(|_| fresh && depth > 0 && page.kind() == Some(expected));
        let Some(nodes) = nodes.filter(|nodes| kind == Kind::Free || in_order(nodes, expected, (low, high))) else {
            if fresh {
                self.uses[number as usize] = Use::Broken;
            }
            self.fault(kind, format!("page {number} is damaged or missing"), low, high);
            return Ok(0);
        };
        let mut entries = 0;
        for (at, node) in nodes.iter().enumerate() {
            if expected == BRANCH {
                let keys = (if at == 0 { low } else { node.key }, nodes.get(at + 1).map(|next| next.key).or(high));
                entries += self.page(kind, node.child(), depth - 1, keys, visit)?;
            } else if self.read < self.budget {
                self.row(kind, node, visit)?;
                entries += 1;
            }
        }
        Ok(entries)
    }

    fn row(&mut self, kind: Kind, node: &Node, visit: &mut Visit) -> Result<()> {
        let mut stored = self.pages.value(node);
        self.read += (stored.run.end - stored.run.start) * self.pages.size as u64;
        let flags = if kind == Kind::Main { node.flags == NAMED } else { node.flags <= BIG };
        if !(stored.run.all(|page| self.claim(page)) && stored.sound && flags) {
            self.fault(kind, "the pages of a row are damaged or missing".into(), node.key, Some(node.key));
        }
        visit(node.key, &stored.bytes, self.read)
    }

    /// Says whether the page is one of the snapshot's, and nothing else has led to it.
    fn claim(&mut self, number: u64) -> bool {
        let inside = self.snapshot.is_some_and(|snapshot| (METAS..=snapshot.last_page).contains(&number));
        let unused = self.uses.get_mut(number as usize).filter(|it| inside && **it == Use::Unknown);
        unused.map(|it| *it = Use::Reached).is_some()
    }

    fn fault(&mut self, kind: Kind, what: String, low: &[u8], high: Option<&[u8]>) {
        let place = match kind {
            Kind::Main => "the list of tables",
            Kind::Free => "the list of free pages",
            Kind::Rows(Tree::Blocks) => "the queued messages",
            Kind::Rows(Tree::Table(table)) => &format!("the table {}", table.name()),
        };
        self.faults.push(format!("in {place}, {what}"));
        if let Kind::Rows(tree) = kind {
            let all = Span::prefix(tree, &[]);
            self.gaps.push(Span { tree, first: low.into(), last: high.map_or(all.last, Vec::from) });
        }
    }
}

type Keys<'k> = (&'k [u8], Option<&'k [u8]>);

fn in_order(nodes: &[Node], kind: u16, (low, high): Keys) -> bool {
    // A branch has at least two nodes, and the key of its first means nothing.
    let keyed = &nodes[usize::from(kind == BRANCH)..];
    keyed.is_sorted_by(|a, b| a.key < b.key)
        && keyed.first().is_some_and(|first| !first.key.is_empty() && low <= first.key)
        && keyed.last().is_some_and(|last| high.is_none_or(|high| last.key < high))
}
