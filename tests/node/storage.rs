//! The data folder: damage, limits, a full volume, space that comes back, and backups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{env, fs, io, thread};

use serde_json::{Value, json};

use crate::harness::{Answer, Destination, Node, Response, Running, Setup, eventually, eventually_eq, program, run};

/// Posts to `/ID` wait in the queue of `ID.out`. A post that is pushed back soon gets 503.
fn flow(id: &str, to: &Destination) -> String {
    format!(
        "id: {id}
modules:
  in: {{ type: http-in, path: /{id}, split: true, timeout: 2s }}
  out: {{ type: http-request, from: in, url: '{}', retry: {{ maxDelay: 1s }} }}",
        to.url("/")
    )
}

fn mark(n: u64) -> String {
    format!("<message {n}>")
}

/// Posts messages of about `size` bytes, and says whether they were acknowledged.
fn post(node: &Node, id: &str, numbers: Range<u64>, size: usize) -> bool {
    let padding = "x".repeat(size);
    let items: Vec<_> = numbers.map(|n| format!(r#"{{"n":{n},"mark":"{}","padding":"{padding}"}}"#, mark(n))).collect();
    let status = node.post_bytes(&format!("/{id}"), "application/json", format!("[{}]", items.join(","))).status;
    assert!(status == 200 || status == 503, "status {status}");
    status == 200
}

/// Posts until one is refused, and gives the number that were acknowledged.
fn post_until_refused(node: &Node, id: &str, from: u64, size: usize) -> u64 {
    (from..from + 1000).find(|n| !post(node, id, *n..n + 1, size)).expect("a post is refused")
}

fn delivered(destination: &Destination) -> BTreeSet<u64> {
    destination.accepted().iter().map(|body| body["n"].as_u64().unwrap()).collect()
}

fn drained(node: &Node, id: &str, destination: &Destination) -> BTreeSet<u64> {
    node.wait_for_counts(id, "out", |counts| counts.queued == 0);
    delivered(destination)
}

fn disk(node: &Node) -> Value {
    node.get("/api/node")["disk"].take()
}

fn wait_for_condition(node: &Node, state: &str) {
    eventually_eq("the disk's condition", state, || disk(node)["condition"]["state"].clone());
}

fn store_file(node: &Node) -> PathBuf {
    node.data().join("store/data.mdb")
}

fn spoil(node: &Node, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(store_file(node)).unwrap();
    change(&mut bytes);
    fs::write(store_file(node), bytes).unwrap();
}

fn place(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|it| it == text.as_bytes()).unwrap()
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read =
        |path: PathBuf| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// A stopped node with the messages 0 to 199 queued, each on a page of its own.
fn with_backlog(cloud: &Destination) -> Node {
    let mut node = Node::with_flow(&flow("line", cloud));
    assert!((0..10).all(|batch| post(&node, "line", batch * 20..batch * 20 + 20, 3000)));
    node.stop();
    node
}

#[test]
fn a_damaged_record_is_set_aside_and_the_rest_is_delivered() {
    let cloud = Destination::down();
    let mut node = with_backlog(&cloud);
    spoil(&node, |bytes| {
        let at = place(bytes, &mark(77));
        bytes[at + 100] ^= 1;
    });
    assert!(node.cli(&["check"]).failure(1).contains("line/out"));
    cloud.come_up();
    node.restart();
    assert_eq!(drained(&node, "line", &cloud), (0..200).filter(|n| *n != 77).collect());
    assert_eq!(node.counts("line", "out").dropped, 1);
    wait_for_condition(&node, "damaged");
    node.wait_for_log("Damaged data");
    let set_aside = files(&node.data().join("damaged"));
    assert_eq!(set_aside.len(), 1);
    place(set_aside.values().next().unwrap(), &mark(77));

    fs::remove_dir_all(node.data().join("damaged")).unwrap();
    wait_for_condition(&node, "fine");
}

#[test]
fn a_truncated_file_is_set_aside_and_what_lies_before_the_cut_is_delivered() {
    let cloud = Destination::down();
    let mut node = with_backlog(&cloud);
    spoil(&node, |bytes| bytes.truncate(place(bytes, &mark(157))));
    let cut = fs::read(store_file(&node)).unwrap();
    cloud.come_up();
    node.restart();
    assert!(drained(&node, "line", &cloud).is_superset(&(0..157).collect()));
    node.wait_for_log("cut short");
    wait_for_condition(&node, "damaged");
    assert!(files(&node.data().join("damaged")).into_values().eq([cut]));
}

#[test]
fn a_zeroed_file_is_set_aside_and_the_node_starts_afresh() {
    let cloud = Destination::down();
    let mut node = with_backlog(&cloud);
    spoil(&node, |bytes| bytes.fill(0));
    cloud.come_up();
    node.restart_with(|setup| setup.flow(&flow("line", &cloud)));
    node.wait_for_log("The store is damaged");
    assert_eq!((&node.get("/api/node")["status"], &disk(&node)["damaged"]), (&json!("Warning"), &json!(1)));
    assert!(post(&node, "line", 200..201, 0));
    assert_eq!(drained(&node, "line", &cloud), [200].into());
}

#[test]
fn a_file_that_is_cut_under_a_running_node_costs_one_crash() {
    let cloud = Destination::down();
    let mut node = with_backlog(&cloud);
    node.restart();
    let file = fs::File::options().write(true).open(store_file(&node)).unwrap();
    file.set_len(place(&fs::read(store_file(&node)).unwrap(), &mark(157)) as u64 / 4096 * 4096).unwrap();
    drop(Response::try_to(node.api_request("GET", "/api/flows/line/modules/out/messages?limit=200")));
    assert_eq!(node.wait_for_exit(), None, "LMDB's map ends the process with SIGBUS");
    cloud.come_up();
    node.restart();
    node.wait_for_log("the whole store is being checked");
    assert!(drained(&node, "line", &cloud).is_superset(&(0..157).collect()));
}

#[test]
fn a_page_damaged_deep_in_a_large_backlog_is_mended_when_it_is_reached() {
    let cloud = Destination::down();
    let mut node = Node::with_flow(&flow("line", &cloud));
    assert!((0..12).all(|n| post(&node, "line", n..n + 1, 1 << 20)));
    node.stop();
    let page = place(&fs::read(store_file(&node)).unwrap(), &mark(9)) as u64 / 4096 * 4096;
    fs::File::options().write(true).open(store_file(&node)).unwrap().write_all_at(&[0xa5; 4096], page).unwrap();
    cloud.come_up();
    node.restart();
    assert_eq!(drained(&node, "line", &cloud), (0..12).filter(|n| *n != 9).collect());
    node.wait_for_log("line/out lost 1 of");
}

#[test]
fn a_backlog_at_the_limit_pushes_back_leaves_room_for_another_flow_and_resumes() {
    let (cloud, other) = (Destination::down(), Destination::down());
    let setup = Node::setup().settings(json!({ "persistenceSettings": { "maxDiskUsage": "5MB" } }));
    let node = setup.flow(&flow("line", &cloud)).flow(&flow("other", &other)).start();
    let acknowledged = post_until_refused(&node, "line", 0, 100_000);
    assert!((30..45).contains(&acknowledged), "{acknowledged}");
    wait_for_condition(&node, "full");
    assert!(node.cli(&["status"]).success().contains("line.out"));
    assert!((0..5).all(|n| post(&node, "other", n..n + 1, 100_000)));
    assert!(disk(&node)["used"].as_u64().unwrap() < 5_000_000);

    cloud.come_up();
    assert!(drained(&node, "line", &cloud).is_superset(&(0..acknowledged).collect()));
    assert!(post(&node, "line", 1000..1001, 100_000));
    wait_for_condition(&node, "fine");
}

#[test]
fn dead_letters_count_against_the_limit_until_they_are_deleted() {
    let cloud = Destination::answering(|_| Answer::status(400));
    let setup = Node::setup().settings(json!({ "persistenceSettings": { "maxDiskUsage": "3MB" } }));
    let mut node = setup.flow(&flow("line", &cloud)).start();
    let acknowledged = post_until_refused(&node, "line", 0, 100_000);
    assert!(acknowledged < 30);
    node.wait_for_counts("line", "out", |counts| counts.queued == 0 && counts.dead_lettered >= acknowledged);
    node.api("DELETE", "/api/flows/line/deadletters").success();
    assert!(post(&node, "line", 1000..1001, 100_000));
    node.kill();
    node.cli(&["check"]).success();
}

#[test]
fn the_space_of_a_drained_backlog_comes_back() {
    let cloud = Destination::down();
    let node = Node::with_flow(&flow("line", &cloud));
    assert!((0..64).all(|n| post(&node, "line", n..n + 1, 1 << 20)));
    let size = || fs::metadata(store_file(&node)).unwrap().len();
    assert!(size() > 64 << 20);
    cloud.come_up();
    eventually("the file has shrunk", || size() < 2 << 20);
    assert_eq!(cloud.requests().len(), 64);
    assert!(post(&node, "line", 64..65, 0));
    cloud.wait_for(65);
}

/// Runs the test `name` again in a namespace of its own, where `test` gets a volume of 16 MiB.
fn on_a_small_volume(name: &str, test: impl FnOnce(&Path)) {
    const VOLUME: &str = "MILLRACE_TEST_VOLUME";
    if let Some(volume) = env::var_os(VOLUME) {
        run(Command::new(program("mount")).args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"]).arg(&volume)).success();
        return test(volume.as_ref());
    }
    let (volume, mut again) = (tempfile::tempdir().unwrap(), Command::new(program("unshare")));
    again.args(["--map-root-user", "--mount"]).arg(env::current_exe().unwrap());
    again.args(["--ignored", "--exact", &format!("storage::{name}")]).env(VOLUME, volume.path());
    let output = again.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

/// Takes all the space that is left, as another program might.
fn fill(volume: &Path) {
    let mut filler = fs::File::options().create(true).append(true).open(volume.join("filler")).unwrap();
    assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), io::ErrorKind::StorageFull);
}

fn on_volume(volume: &Path, cloud: &Destination) -> Node {
    Node::setup().data(volume.join("data")).flow(&flow("line", cloud)).start()
}

#[test]
#[ignore = "needs the right to mount: run tests/run"]
fn a_volume_that_others_fill_loses_nothing_drains_and_resumes() {
    on_a_small_volume("a_volume_that_others_fill_loses_nothing_drains_and_resumes", |volume| {
        let cloud = Destination::down();
        let node = on_volume(volume, &cloud);
        assert!(post(&node, "line", 0..100, 1000));
        fill(volume);
        // Larger than the spare pages, so it is the disk that refuses.
        assert!(!post(&node, "line", 100..101, 3 << 20));
        eventually("the node says that it cannot write", || node.get("/api/node")["status"] != "Ok");
        node.cli(&["status"]).success();

        cloud.come_up();
        node.wait_for_counts("line", "out", |counts| counts.completed == 100);
        fs::remove_file(volume.join("filler")).unwrap();
        eventually("a post is acknowledged", || post(&node, "line", 101..102, 1000));
        assert!(drained(&node, "line", &cloud).is_superset(&(0..100).chain([101]).collect()));
        wait_for_condition(&node, "fine");
        assert!(!node.log().contains("panic"));
    });
}

#[test]
#[ignore = "needs the right to mount: run tests/run"]
fn a_node_starts_and_drains_on_a_volume_that_is_full() {
    on_a_small_volume("a_node_starts_and_drains_on_a_volume_that_is_full", |volume| {
        let cloud = Destination::down();
        let mut node = on_volume(volume, &cloud);
        let acknowledged = post_until_refused(&node, "line", 0, 200_000);
        assert!((45..70).contains(&acknowledged), "{acknowledged}");
        node.kill();
        fill(volume);

        // It cannot write where it listens, which is what the harness would wait for.
        let _running = Running::start(&mut node.same_setup().command());
        eventually("the node serves", || {
            Response::try_to(node.api_request("GET", "/health")).is_ok_and(|it| it.status == 200)
        });
        assert!(!post(&node, "line", 1000..1001, 200_000));
        node.deploy("second", &flow("second", &cloud));
        cloud.come_up();
        assert!(drained(&node, "line", &cloud).is_superset(&(0..acknowledged).collect()));
        assert!(post(&node, "line", 1001..1002, 200_000));
    });
}

#[test]
#[ignore = "needs the right to mount: run tests/run"]
fn a_damaged_file_that_is_too_large_to_copy_is_restored_on_another_volume() {
    on_a_small_volume("a_damaged_file_that_is_too_large_to_copy_is_restored_on_another_volume", |volume| {
        let cloud = Destination::down();
        let mut node = on_volume(volume, &cloud);
        assert!((0..45).all(|n| post(&node, "line", n..n + 1, 200_000)));
        node.stop();
        spoil(&node, |bytes| bytes[..8192].fill(0));
        node.restart();
        node.wait_for_log("no room for all that is intact");
        assert!((1..45).contains(&node.counts("line", "out").queued));
        let set_aside = files(&node.data().join("damaged")).into_keys().next().unwrap();
        let restored = node.cli(&["restore", set_aside.to_str().unwrap(), "--data", "restored", "--json"]);
        assert_eq!(restored.json()["messages"], 45);
    });
}

#[test]
fn a_second_node_on_the_same_folder_is_refused() {
    let node = Node::start();
    assert!(Setup::default().data(node.data()).refused().contains("another node is using the data folder"));
    assert!(run(node.command(&["check"]).env_remove("MILLRACE_URL")).failure(1).contains("a node is running"));
    node.cli(&["status"]).success();
}

#[test]
fn a_folder_of_a_newer_format_is_refused_untouched() {
    let node = with_backlog(&Destination::down());
    fs::write(node.data().join("store/format"), "2\n").unwrap();
    let before = files(node.data());
    assert!(node.same_setup().refused().contains("run a newer Millrace"));
    assert!(node.cli(&["check"]).failure(1).contains("run a newer Millrace"));
    assert!(files(node.data()) == before);
}

#[test]
fn a_backup_under_load_restores_all_that_was_acknowledged_before_it() {
    let cloud = Destination::down();
    let node = Node::with_flow(&flow("line", &cloud));
    fs::create_dir(node.data().join("archive")).unwrap();
    node.write("data/archive/old.ndjson", "letters");
    let (acknowledged, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let (before, backup) = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).step_by(5).take_while(|_| !done.load(SeqCst)) {
                assert!(post(&node, "line", n..n + 5, 100));
                acknowledged.store(n + 5, SeqCst);
            }
        });
        let before = eventually("some are queued", || Some(acknowledged.load(SeqCst)).filter(|n| *n >= 100));
        let backup = node.cli(&["backup", "copy", "--json"]);
        done.store(true, SeqCst);
        (before, backup)
    });
    let (held, copy) = (backup.json()["messages"].as_u64().unwrap(), fs::read(node.folder().join("copy")).unwrap());
    assert!(held >= before);
    assert!(!String::from_utf8_lossy(&copy).contains(&node.token()));
    assert!(node.cli(&["backup", "copy"]).failure(1).contains("--overwrite"));
    assert!(node.cli(&["check", "copy"]).success().contains(&format!("{held} messages")));
    node.cli(&["restore", "copy", "--data", "restored"]).success();
    node.api("POST", "/api/flows/line/stop").success();

    cloud.come_up();
    let restored = Node::setup().data(node.folder().join("restored")).start();
    assert_eq!(drained(&restored, "line", &cloud), (0..held).collect());
    assert_eq!(fs::read(restored.data().join("archive/old.ndjson")).unwrap(), b"letters");
}

#[test]
fn a_stopped_node_is_backed_up_from_its_folder_and_a_cut_backup_is_refused() {
    let node = with_backlog(&Destination::down());
    assert_eq!(node.cli(&["check", "--json"]).json()["messages"], 200);
    assert_eq!(run(node.command(&["backup", "copy", "--json"]).env_remove("MILLRACE_URL")).json()["messages"], 200);
    assert!(node.cli(&["restore", "copy"]).failure(1).contains("is not empty"));

    let whole = fs::read(node.folder().join("copy")).unwrap();
    node.write("cut", &whole[..whole.len() / 2]);
    assert!(node.cli(&["check", "cut"]).failure(1).contains("cut short"));
    assert!(node.cli(&["restore", "cut", "--data", "restored"]).failure(1).contains("not a whole backup"));
    assert!(!node.folder().join("restored").exists());
}

#[test]
fn a_client_that_stops_reading_a_backup_is_cut_off() {
    let cloud = Destination::down();
    let setup = Node::setup().settings(json!({ "limits": { "httpIdleTimeout": "2s" } }));
    let node = setup.flow(&flow("line", &cloud)).start();
    assert!((0..32).all(|n| post(&node, "line", n..n + 1, 1 << 20)));
    let stalled = node.api_request("POST", "/api/backup").send().unwrap();
    node.wait_for_log("the client stopped reading");
    assert!(stalled.bytes().is_err());
}

#[test]
fn a_read_only_token_gets_no_backup() {
    let token = "a-token-that-only-reads-and-is-long";
    let node =
        Node::setup().settings(json!({ "security": { "apiTokens": [{ "token": token, "readOnly": true }] } })).start();
    assert!(node.cli(&["backup", "copy", "--token", token]).failure(1).contains("read-only"));
    assert!(!files(node.folder()).keys().any(|path| path.to_string_lossy().contains("copy")));
}
