//! Tests of the store as a whole, on real files.

mod backup;
mod damage;
mod queue;
mod space;

use std::fs;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use super::folder::{DAMAGED, DATA};
use super::*;
use crate::message::{Map, Message, Timestamp};

fn wait<T>(future: impl Future<Output = Result<T>>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future).unwrap()
}

fn append(store: &Store, queue: &Queue, bodies: Vec<Vec<u8>>) -> u64 {
    let queue = queue.clone();
    wait(store.write(move |txn| txn.append(&queue, bodies.iter().map(Vec::as_slice))))
}

fn contents(store: &Store, queue: &Queue, from: u64) -> BTreeMap<u64, Vec<u8>> {
    let mut records = BTreeMap::new();
    let collect = |seq, body: &[u8]| {
        assert!(records.last_key_value().is_none_or(|(last, _)| *last < seq));
        records.insert(seq, body.to_vec());
        ControlFlow::Continue(())
    };
    store.read(|view| view.records(queue, from, collect)).unwrap();
    records
}

/// A body that says which record it is.
fn body(seq: u64, size: usize) -> Vec<u8> {
    format!("<{seq:08}>").bytes().cycle().take(size).collect()
}

fn bodies(seqs: Range<u64>, size: usize) -> Vec<Vec<u8>> {
    seqs.map(|seq| body(seq, size)).collect()
}

fn finish(store: &Store, queue: &Queue, seqs: Range<u64>) {
    queue.finish_all(seqs.map(|seq| (seq, Fate::Completed)));
    wait(store.flush());
}

fn add_letter(store: &Store, queue: &Queue, reason: &str) {
    let (queue, message) = (queue.clone(), Message::new("data", Map::new()));
    let letter = DeadLetter { message, reason: reason.into(), attempts: 1, time: Timestamp::now() };
    wait(store.write(move |txn| txn.add_letter(&queue, &letter)));
}

/// Closes the store and checks its folder.
fn stop(store: Store) -> Report {
    let path = store.folder().to_owned();
    store.close().unwrap();
    drop(store);
    check(&path, |_| {}).unwrap()
}

fn until(mut reached: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !reached() {
        assert!(Instant::now() < deadline, "the state was not reached");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Every file under `path`, with its bytes.
fn snapshot(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { snapshot(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

/// Changes the store's file in place, as a failing disk would.
fn spoil(folder: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    use std::os::unix::fs::FileExt;
    let mut bytes = fs::read(folder.join(DATA)).unwrap();
    change(&mut bytes);
    let file = fs::File::options().write(true).open(folder.join(DATA)).unwrap();
    file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
}

/// Where `text` starts in `bytes`, in every copy of a page.
fn places(bytes: &[u8], text: &[u8]) -> Vec<usize> {
    let found: Vec<_> = bytes.windows(text.len()).enumerate().filter(|(_, it)| *it == text).map(|(at, _)| at).collect();
    assert!(!found.is_empty());
    found
}

fn flip(folder: &Path, text: &[u8]) {
    spoil(folder, |bytes| places(bytes, text).into_iter().for_each(|at| bytes[at] ^= 1));
}
