//! Damage to records, pages and whole files.

use proptest::prelude::*;

use super::*;
use crate::store::pages::{BRANCH, Pages};
use crate::store::walk::{Use, Walk};

const SIZE: usize = 100;
const QUEUED: Range<u64> = 1000..6000;

/// A backlog whose head is finished, a dead letter and a flow. The last commit is an append.
fn filled() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let queue = store.queue("line.out");
    wait(store.write(|txn| txn.put(Table::Flows, b"line", b"the flow")));
    add_letter(&store, &queue, "a reason");
    for start in (0..QUEUED.end).step_by(500) {
        if start == 3000 {
            finish(&store, &queue, 0..QUEUED.start);
        }
        append(&store, &queue, bodies(start..start + 490, SIZE));
        append(&store, &queue, bodies(start + 490..start + 500, SIZE));
    }
    assert!(stop(store).is_sound());
    folder
}

/// Opens the folder, reads and drains the queue, and gives the records that it still had.
fn survivors(folder: &Path) -> Vec<u64> {
    let store = Store::open(folder, None).unwrap();
    let queue = store.queue("line.out");
    // A read that meets damaged pages fails, and the writer then mends them.
    until(|| store.read(|view| view.records(&queue, 0, |_, _| ControlFlow::Continue(()))).is_ok());
    let records = contents(&store, &queue, 0);
    assert!(records.iter().all(|(seq, found)| *found == body(*seq, SIZE)));
    wait(store.flush());
    assert_eq!(queue.state().len, records.len() as u64);
    let next = append(&store, &queue, bodies(0..1, SIZE));
    finish(&store, &queue, 0..next + 1);
    let state = queue.state();
    assert_eq!((state.len, state.bytes, state.counts.received), (0, 0, state.counts.finished()));
    // Rows that nobody reads are found by a backup.
    until(|| super::super::backup(&store, std::io::sink(), |_| {}).is_ok());
    assert_eq!(stop(store).damage, [""; 0]);
    records.into_keys().collect()
}

fn set_aside(folder: &Path) -> Vec<Vec<u8>> {
    snapshot(&folder.join(DAMAGED)).into_values().collect()
}

#[test]
fn a_damaged_record_is_set_aside_and_its_neighbours_stay() {
    let folder = filled();
    flip(folder.path(), &body(2000, SIZE));
    assert_eq!(check(folder.path(), |_| {}).unwrap().damage, ["in line.out, 1 blocks of messages fail their checksum"]);
    assert_eq!(survivors(folder.path()), QUEUED.filter(|seq| *seq != 2000).collect::<Vec<_>>());
    assert!(matches!(&set_aside(folder.path())[..], [block] if block.len() <= 4096));
}

#[test]
fn a_damaged_dead_letter_is_set_aside_and_uncounted() {
    let folder = filled();
    flip(folder.path(), b"a reason");
    let store = Store::open(folder.path(), None).unwrap();
    let queue = store.queue("line.out");
    store.read(|view| view.letters(&queue, 0, |_, _| panic!("a damaged letter was handed out"))).unwrap();
    wait(store.flush());
    assert_eq!((queue.state().letters, queue.state().letter_bytes, store.usage().damaged), (0, 0, 1));
    assert!(stop(store).is_sound());
}

#[test]
fn a_queue_whose_counters_are_damaged_keeps_its_name_its_id_and_its_records() {
    let folder = filled();
    flip(folder.path(), b"nextSeq");
    let store = Store::open(folder.path(), None).unwrap();
    let (other, queue) = (store.queue("other"), store.queue("line.out"));
    assert_eq!((queue.id(), other.id(), queue.state().letters), (1, 2, 1));
    assert!(matches!(*store.condition().borrow(), Condition::Damaged(_)));
    assert!(stop(store).is_sound());
    assert_eq!(survivors(folder.path()), QUEUED.collect::<Vec<_>>());
}

#[test]
fn damaged_meta_pages_cost_no_message() {
    for range in [0..4096, 4096..8192, 0..8192] {
        let folder = filled();
        spoil(folder.path(), |bytes| bytes[range].fill(0));
        assert_eq!(survivors(folder.path()), QUEUED.collect::<Vec<_>>());
    }
}

#[test]
fn a_damaged_branch_page_costs_no_message() {
    let folder = filled();
    let pages = Pages::open(&folder.path().join(DATA)).unwrap();
    let uses = Walk::latest(&pages, u64::MAX).structure().uses;
    let branch = (0..uses.len()).find(|at| uses[*at] == Use::Reached && pages.page(*at as u64).kind() == Some(BRANCH));
    spoil(folder.path(), |bytes| bytes[branch.unwrap() * pages.size..][..pages.size].fill(0xa5));
    assert_eq!(survivors(folder.path()), QUEUED.collect::<Vec<_>>());
}

#[test]
fn a_cut_file_keeps_the_blocks_before_the_cut_and_is_set_aside_as_it_was() {
    let folder = filled();
    let mut cut = Vec::new();
    spoil(folder.path(), |bytes| {
        bytes.truncate(places(bytes, &body(4700, SIZE))[0]);
        cut = bytes.clone();
    });
    let survivors = survivors(folder.path());
    assert!((QUEUED.start..4700).all(|seq| survivors.contains(&seq)));
    assert_eq!(set_aside(folder.path()), [cut]);
}

#[test]
fn a_zeroed_empty_or_missing_file_starts_afresh_and_says_so() {
    let harms: [fn(&Path); 3] = [
        |folder| spoil(folder, |bytes| bytes.fill(0)),
        |folder| spoil(folder, Vec::clear),
        |folder| fs::remove_file(folder.join(DATA)).unwrap(),
    ];
    for harm in harms {
        let folder = filled();
        harm(folder.path());
        assert_eq!(survivors(folder.path()), [0; 0]);
        let store = Store::open(folder.path(), None).unwrap();
        assert!(matches!(store.usage(), DiskUsage { condition: Condition::Damaged(_), damaged: 1, .. }));
    }
}

#[test]
fn damage_under_a_running_store_is_mended_without_a_restart() {
    let folder = filled();
    let store = Store::open(folder.path(), None).unwrap();
    let queue = store.queue("line.out");
    spoil(folder.path(), |bytes| {
        let page = places(bytes, &body(2100, SIZE))[0] / 4096 * 4096;
        bytes[page..][..4096].fill(0xff);
    });
    finish(&store, &queue, 0..3000);
    let QueueState { len, counts, .. } = queue.state();
    assert!((1..40).contains(&counts.dropped));
    assert_eq!((len, counts.received, counts.finished()), (3000, 6000, 3000));
    assert!(stop(store).is_sound());
}

#[test]
fn a_salvage_that_stopped_between_its_renames_is_completed() {
    let folder = filled();
    fs::rename(folder.path().join(DATA), folder.path().join(folder::DRAFT)).unwrap();
    assert_eq!(survivors(folder.path()), QUEUED.collect::<Vec<_>>());
}

#[test]
fn a_draft_that_a_crash_left_unfinished_is_discarded() {
    let folder = filled();
    fs::write(folder.path().join(folder::DRAFT), "half a copy").unwrap();
    assert_eq!(survivors(folder.path()), QUEUED.collect::<Vec<_>>());
    assert!(!folder.path().join(folder::DRAFT).exists());
}

#[test]
fn a_file_that_was_set_aside_can_be_restored_elsewhere() {
    let (folder, elsewhere) = (filled(), tempfile::tempdir().unwrap());
    spoil(folder.path(), |bytes| bytes[..8192].fill(0));
    assert_eq!(restore(&folder.path().join(DATA), elsewhere.path(), |_| {}).unwrap().dead_letters, 1);
    assert_eq!(survivors(elsewhere.path()), QUEUED.collect::<Vec<_>>());
}

#[test]
fn a_newer_format_and_a_second_user_are_refused_with_nothing_changed() {
    let folder = filled();
    let store = Store::open(folder.path(), None).unwrap();
    assert!(matches!(Store::open(folder.path(), None), Err(StoreError::InUse(_))));
    stop(store);
    fs::write(folder.path().join("store/format"), "2\n").unwrap();
    fs::remove_file(folder.path().join(folder::READERS)).unwrap();
    let before = snapshot(folder.path());
    assert!(matches!(Store::open(folder.path(), None), Err(StoreError::NewerFormat { found: 2, known: 1 })));
    assert!(snapshot(folder.path()) == before);
}

proptest! {
    #![proptest_config(crate::seeded(12))]

    #[test]
    fn damage_within_any_page_costs_at_most_the_messages_on_it(
        page: prop::sample::Index,
        of_a_tree: bool,
        start in prop_oneof![0..48usize, 3900..4096usize, 0..4096usize],
        noise in prop_oneof![prop::collection::vec(any::<u8>(), 1..4), prop::collection::vec(any::<u8>(), 4096), Just(vec![0; 4096])],
    ) {
        let folder = filled();
        let pages = Pages::open(&folder.path().join(DATA)).unwrap();
        let uses = Walk::latest(&pages, u64::MAX).structure().uses;
        let used = (0..uses.len()).filter(|at| *at < 2 || uses[*at] == Use::Reached);
        let used: Vec<_> = used.filter(|at| !of_a_tree || pages.page(*at as u64).run().is_none()).collect();
        let mut held = Vec::new();
        spoil(folder.path(), |bytes| {
            let page = &mut bytes[page.get(&used) * pages.size..][..pages.size];
            held = page.to_vec();
            page[start..].iter_mut().zip(noise).for_each(|(byte, noise)| *byte = noise);
        });
        let survivors = survivors(folder.path());
        for lost in QUEUED.filter(|seq| survivors.binary_search(seq).is_err()) {
            let body = body(lost, SIZE);
            prop_assert!(held.windows(SIZE).any(|it| it == body), "{lost} is lost");
        }
    }
}
