//! Damage to what says which flows there are, and whose the queues are.

use serde_json::json;

use crate::harness::*;

/// Stops the node, flips a bit `past` bytes after the start of each copy of `text` in its store, and starts it.
fn damage(node: &mut Node, text: &[u8], past: usize) {
    node.stop();
    let path = node.data().join("store/data.mdb");
    let mut bytes = std::fs::read(&path).unwrap();
    let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(text)).collect();
    places.iter().for_each(|at| bytes[at + past] ^= 1);
    std::fs::write(path, bytes).unwrap();
    node.restart();
}

#[test]
fn one_damaged_row_neither_loses_a_flow_nor_brings_back_its_older_version() {
    let (wrong, right) = (Destination::down(), Destination::up());
    let mut node = Node::with_flow(&line(&wrong, ""));
    node.deploy("line", &line(&right, ""));
    damage(&mut node, b"version/line/\0\0\0\0\0\0\0\x02", 60);
    node.wait_for_log("Damaged data");
    send(&node, [1]);
    right.expect_numbers([1]);
}

#[test]
fn messages_whose_queue_has_lost_its_name_can_be_imported() {
    let destination = Destination::down();
    let mut node = Node::with_flow(&line(&destination, "retry: { delay: 20ms }"));
    send(&node, 1..=20);
    damage(&mut node, b"flow/line/out", 5);
    node.wait_for_log("20 messages are intact");
    let files = std::fs::read_dir(node.data().join("damaged")).unwrap().map(|file| file.unwrap().path());
    let file = files.into_iter().find(|file| file.extension().is_some_and(|it| it == "ndjson")).unwrap();
    node.cli(&["deadletters", "import", "--into", "line.out", file.to_str().unwrap()]).success();
    node.api_json("POST", "/api/flows/line/deadletters/restore", &json!({})).success();
    destination.come_up();
    destination.expect_numbers(1..=20);
}
