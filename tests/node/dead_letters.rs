//! Restoring, editing, deleting and expiring dead letters.

use std::fs;

use serde_json::json;

use crate::harness::*;

const RESTORE: &str = "/api/flows/line/deadletters/restore";

/// A node whose destination has refused the messages 1 to `count`, and accepts from now on.
fn refused(count: u64, settings: &str, setup: Setup) -> (Node, Destination) {
    let destination = Destination::answering(|_| Answer::status(400));
    let node = setup.flow(&line(&destination, settings)).start();
    send(&node, 1..=count);
    node.wait_for_counts("line", "out", |counts| counts.dead_lettered == count);
    destination.answer(|_| Answer::ok());
    (node, destination)
}

#[test]
fn letters_outlive_a_crash_and_are_restored_in_order_even_to_a_module_that_is_not_persistent() {
    for persistent in [true, false] {
        let (mut node, destination) = refused(5, &format!("persistent: {persistent}"), Node::setup());
        node.kill();
        node.restart();
        node.api_json("POST", RESTORE, &json!({})).success();
        destination.expect_numbers(1..=5);
        let counts = node.wait_for_counts("line", "out", |counts| counts.completed == 5);
        assert_eq!((counts.received, counts.dead_lettered, node.dead_letters("line").len()), (10, 5, 0));
    }
}

#[test]
fn a_restored_letter_goes_to_the_end_of_the_queue_of_a_stopped_flow() {
    let (node, destination) = refused(1, "retry: { delay: 20ms }", Node::setup());
    destination.go_down();
    send(&node, [2, 3]);
    node.api("POST", "/api/flows/line/stop").success();
    node.api_json("POST", RESTORE, &json!({ "module": "out" })).success();
    destination.come_up();
    node.api("POST", "/api/flows/line/start").success();
    destination.expect_numbers([2, 3, 1]);
}

#[test]
fn a_letter_that_fails_again_is_not_restored_for_ever() {
    let (node, destination) = refused(3, "", Node::setup());
    destination.answer(|_| Answer::status(400));
    node.api_json("POST", RESTORE, &json!({})).success();
    assert_eq!(node.wait_for_counts("line", "out", |counts| counts.dead_lettered == 6).received, 6);
}

#[test]
fn an_edit_in_an_export_is_imported_with_another_idempotency_key() {
    let (node, destination) = refused(2, "", Node::setup());
    let export = node.cli(&["deadletters", "export", "line"]).success();
    node.api("DELETE", "/api/flows/line/deadletters").success();
    let file = node.write("letters.ndjson", export.replace(r#"{"n":2}"#, r#"{"n":20}"#));
    node.cli(&["deadletters", "import", file.to_str().unwrap()]).success();
    node.api_json("POST", RESTORE, &json!({})).success();
    destination.expect_numbers([1, 20]);
    let keys: Vec<_> =
        destination.requests().iter().map(|it| it.header("idempotency-key").unwrap().to_owned()).collect();
    assert!(keys[0] == keys[2] && keys[1] != keys[3], "{keys:?}");
}

#[test]
fn expired_letters_are_deleted_when_no_archive_is_wanted() {
    let settings = json!({ "persistenceSettings": { "deadLetterHoursToLive": 0.0001, "archiveExpired": false } });
    let (node, _destination) = refused(2, "", Node::setup().settings(settings));
    node.wait_for_dead_letters("line", 0);
    assert_eq!(fs::read_dir(node.data().join("archive")).map_or(0, Iterator::count), 0);
}

#[test]
#[ignore = "needs libfaketime: run tests/run"]
fn a_step_of_the_wall_clock_from_1970_expires_nothing_and_moves_no_retry() {
    let settings = json!({ "persistenceSettings": { "deadLetterHoursToLive": 0.002, "archiveExpired": false } });
    let setup = Node::setup().settings(settings).file("clock", "@1970-01-02 00:00:00\n");
    let clock = setup.folder().join("clock");
    let setup = setup
        .env("LD_PRELOAD", libfaketime())
        .env("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let (node, destination) = refused(1, "retry: { delay: 1h }", setup);
    destination.answer(|_| Answer::status(500));
    send(&node, [2]);
    destination.wait_for(2);
    assert!(node.dead_letters("line")[0]["time"].as_str().unwrap().starts_with("1970"));

    let stepped = std::time::Instant::now();
    fs::rename(node.write("clock.next", "+0\n"), clock).unwrap();
    node.wait_for_dead_letters("line", 0);
    assert!(stepped.elapsed().as_secs_f64() >= 7.2, "the letter did not get its lifetime");
    assert_eq!(destination.requests().len(), 2, "the retry came an hour early");
}

#[test]
fn the_archive_stays_within_the_disk_limit_and_what_does_not_fit_stays_a_letter() {
    let refusing = Destination::answering(|_| Answer::status(400));
    let settings = json!({ "persistenceSettings": { "maxDiskUsage": "2MB" } });
    let mut node = Node::setup().settings(settings).flow(&line(&refusing, "")).start();
    (0..10).for_each(|n| drop(node.post("/in", &json!({ "n": n, "padding": "x".repeat(100_000) }))));
    node.wait_for_counts("line", "out", |counts| counts.dead_lettered == 10);
    node.restart_with(|setup| {
        setup.args(&["--NodeConfiguration:PersistenceSettings:DeadLetterHoursToLive", "0.00001"])
    });
    node.wait_for_log("the archive has used its share of the disk");
    let archive = fs::read_dir(node.data().join("archive")).unwrap().next().unwrap().unwrap().path();
    let archive = fs::read_to_string(archive).unwrap();
    assert!((1..1_600_000).contains(&archive.len()), "{}", archive.len());
    eventually_eq("every letter is in one place", 10, || {
        let archive = fs::read_dir(node.data().join("archive")).unwrap().next().unwrap().unwrap().path();
        fs::read_to_string(archive).unwrap().lines().count() + node.dead_letters("line").len()
    });
}
