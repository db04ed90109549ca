//! The persistent queue against a simple model, and the writer's promises.

use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::message::{Claim, Outcome, Receipt, Settle};

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<usize>),
    Finish(Vec<u64>, Fate),
    Reopen,
}

#[derive(Default)]
struct Model {
    records: BTreeMap<u64, Vec<u8>>,
    counts: Counts,
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let size = prop_oneof![8 => 0..400usize, 1 => 4000..9000usize];
    let fate = prop::sample::select(vec![Fate::Completed, Fate::Failed, Fate::Dropped, Fate::DeadLettered]);
    let step = prop_oneof![
        4 => prop::collection::vec(size, 0..40).prop_map(Step::Append),
        1 => Just(Step::Append(vec![0; 600])),
        5 => (prop::collection::vec(0..120u64, 0..60), fate).prop_map(|(seqs, fate)| Step::Finish(seqs, fate)),
        1 => Just(Step::Reopen),
    ];
    prop::collection::vec((0..2usize, step), 1..20)
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn a_queue_behaves_like_an_ordered_map_with_balanced_counts(steps in steps(), from in 0..60u64) {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), None).unwrap();
        let mut models = [Model::default(), Model::default()];
        for (which, step) in steps {
            let model = &mut models[which];
            match step {
                Step::Append(sizes) => {
                    let bodies: Vec<_> = sizes.iter().map(|size| vec![*size as u8; *size]).collect();
                    prop_assert_eq!(append(&store, &store.queue(&which.to_string()), bodies.clone()), model.counts.received);
                    model.records.extend((model.counts.received..).zip(bodies));
                    model.counts.received += sizes.len() as u64;
                }
                Step::Finish(seqs, fate) => {
                    store.queue(&which.to_string()).finish_all(seqs.iter().map(|seq| (*seq, fate)));
                    model.counts.record(fate, seqs.iter().filter(|seq| model.records.remove(seq).is_some()).count() as u64);
                    wait(store.flush());
                }
                Step::Reopen => {
                    store.close().unwrap();
                    drop(store);
                    store = Store::open(folder.path(), None).unwrap();
                    prop_assert!(!store.crashed());
                }
            }
            for (which, model) in models.iter().enumerate() {
                let queue = store.queue(&which.to_string());
                let state = queue.state();
                prop_assert_eq!(contents(&store, &queue, from), model.records.clone().split_off(&from));
                prop_assert_eq!(store.read(|view| view.last_record(&queue)).unwrap(), model.records.keys().last().copied());
                prop_assert_eq!(state.counts, model.counts);
                prop_assert_eq!(state.len, model.records.len() as u64);
                prop_assert_eq!(state.bytes, model.records.values().map(|body| Records::size_of(body)).sum::<u64>());
                prop_assert_eq!(state.counts.received, state.counts.finished() + state.len);
            }
        }
        prop_assert!(stop(store).is_sound());
    }
}

#[test]
fn a_move_to_the_next_queue_is_one_transaction_with_the_delete() {
    struct Stored(u64);
    impl Settle for Stored {
        fn settle(&self, _: u64, _: Outcome) {}
        fn receipt(&self, seq: u64) -> Option<Receipt> {
            Some(Receipt { queue: self.0, seq })
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let (first, next) = (store.queue("first"), store.queue("next"));
    let claim = Claim::new(Arc::new(Stored(first.id())), append(&store, &first, vec![b"x".to_vec()]));
    let target = next.clone();
    wait(store.write(move |txn| {
        txn.take_over(&claim);
        txn.append(&target, [&b"x"[..]])
    }));
    assert_eq!((first.state().len, first.state().counts.completed, next.state().len), (0, 1, 1));
}

#[test]
fn a_write_that_fails_is_undone_and_spoils_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let failing = store.write(|txn| txn.put(Table::Node, b"bad", b"x").and(Err::<(), _>(StoreError::Closed)));
    let panicking = store.write(|_| -> Result<()> { panic!("on purpose") });
    wait(store.write(|txn| txn.put(Table::Node, b"good", b"x")));
    assert!(wait(async { Ok(failing.await.is_err() && panicking.await.is_err()) }));
    let stored = |key| store.read(|view| Ok(view.get(Table::Node, key)?.is_some())).unwrap();
    assert_eq!((stored(b"bad"), stored(b"good")), (false, true));
}

#[test]
fn a_job_that_can_never_succeed_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let hopeless = store.insist(|txn| txn.put(Table::Node, &[0; 600], b"x"));
    wait(store.flush());
    assert!(wait(async { Ok(hopeless.await.is_err()) }));
    assert_eq!(*store.condition().borrow(), Condition::Fine);
}

#[test]
fn a_deleted_queue_s_id_is_not_used_again() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), None).unwrap();
    let queue = store.queue("gone");
    let id = queue.id();
    append(&store, &queue, bodies(0..1, 10));
    wait(store.write(move |txn| txn.delete_queue(&queue)));
    assert_eq!(stop(store), Report::default());
    assert!(Store::open(folder.path(), None).unwrap().queue("next").id() > id);
}

#[test]
fn damage_at_any_byte_of_a_block_costs_one_record() {
    let key = block::BlockKey { queue: 1, last: 12, count: 3 };
    let mut whole = Vec::new();
    key.pack(&mut whole, (10..=12).map(|seq| (seq, &b"a body"[..])));
    let record = (whole.len() - block::PREFACE) / 3;
    for at in block::PREFACE..whole.len() {
        let mut block = whole.clone();
        block[at] ^= 0x41;
        let expected: Vec<_> = (10..=12).filter(|seq| *seq != 10 + ((at - block::PREFACE) / record) as u64).collect();
        assert_eq!(key.intact(&block).map(|(seq, _)| seq).collect::<Vec<_>>(), expected);
    }
}
