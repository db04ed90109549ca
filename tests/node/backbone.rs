//! What every backbone must do, and what NATS adds to that.

#[path = "../../src/backbone/faults.rs"]
mod faults;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use millrace::backbone::*;
use millrace::settings::Settings;
use millrace::store::Store;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::harness::{Certificates, DEADLINE, Nats, eventually, eventually_eq};

struct Bench {
    backbone: Backbone,
    store: Store,
    runtime: Runtime,
    _folder: TempDir,
}

impl Bench {
    fn open(cluster: Value) -> Self {
        let settings: Settings = serde_json::from_value(json!({ "cluster": cluster })).unwrap();
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), None).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { backbone: Backbone::open(&settings, &store), store, runtime, _folder: folder }
    }

    #[track_caller]
    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await }).expect("it ends in time")
    }

    #[track_caller]
    fn reached(self) -> Self {
        eventually_eq("the reason to be unreachable", None::<String>, || {
            self.backbone.health.borrow().unreachable.clone()
        });
        self
    }

    #[track_caller]
    fn wait_for_reason(&self, text: &str) {
        eventually(&format!("the backbone says {text}"), || {
            let reason = self.backbone.health.borrow().unreachable.clone();
            if reason.as_ref().is_some_and(|reason| reason.contains(text)) { Ok(()) } else { Err(reason) }
        });
    }

    fn conforms(&self) {
        self.run(only_a_swap_at_the_right_revision_applies(&*self.backbone.kv));
        self.run(rivals_lose_no_update(&*self.backbone.kv));
        self.run(a_watch_ends_up_with_what_a_list_has(&*self.backbone.kv));
        self.run(batches_are_stored_once_and_read_in_order(&*self.backbone.log));
        self.run(retention_refuses_or_leaves_a_gap(&*self.backbone.log));
        self.run(the_bus_reaches_those_who_serve(&*self.backbone.bus));
        self.run(the_limit_of_size_is_exact(&self.backbone));
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.store.close().unwrap();
    }
}

/// Repeats a call until its result is certain.
async fn surely<T>(mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match call().await {
            Err(BackboneError::Unavailable(_)) => tokio::time::sleep(Duration::from_millis(5)).await,
            // A create that landed late would bring back a key that the test has since deleted.
            Err(BackboneError::Unknown(_)) => tokio::time::sleep(faults::DELAY * 2).await,
            certain => return certain,
        }
    }
}

/// Swaps until the key holds `value`, whatever it held.
async fn set(kv: &dyn Kv, key: &Key, value: Option<&'static str>) -> Revision {
    loop {
        let expected = surely(async || kv.get(key).await).await.unwrap().map(|entry| entry.revision);
        if let Ok(revision) = surely(async || kv.swap(key, expected, value.map(Bytes::from)).await).await {
            return revision;
        }
    }
}

async fn only_a_swap_at_the_right_revision_applies(kv: &dyn Kv) {
    let key = Key::new("swap").join("Presse 4: é.*>");
    let refused = async |expected| {
        assert_eq!(
            surely(async || kv.swap(&key, expected, Some("no".into())).await).await,
            Err(BackboneError::Conflict)
        );
    };
    refused(Some(1 << 40)).await;
    let first = set(kv, &key, Some("a")).await;
    refused(None).await;
    let second = set(kv, &key, Some("")).await;
    refused(Some(first)).await;
    refused(None).await;
    let deleted = set(kv, &key, None).await;
    refused(Some(second)).await;
    let again = set(kv, &key, Some("b")).await;
    assert!(first < second && second < deleted && deleted < again);
    let listed = surely(async || kv.list(&Key::new("swap")).await).await.unwrap();
    assert_eq!(listed, [Entry { key, value: "b".into(), revision: again }]);
}

/// Each rival adds its own byte, which is also how it learns the fate of an unknown write.
async fn rivals_lose_no_update(kv: &dyn Kv) {
    let key = Key::new("rivals").join("all");
    let rival = async |mark: u8| {
        loop {
            let entry = surely(async || kv.get(&key).await).await.unwrap();
            let (revision, value) = entry.map_or((None, Bytes::new()), |entry| (Some(entry.revision), entry.value));
            if value.contains(&mark) {
                return;
            }
            drop(kv.swap(&key, revision, Some([&value[..], &[mark]].concat().into())).await);
        }
    };
    join_all((0..8).map(rival)).await;
    let mut marks = surely(async || kv.list(&Key::new("rivals")).await).await.unwrap()[0].value.to_vec();
    marks.sort_unstable();
    assert_eq!(marks, Vec::from_iter(0..8));
}

async fn follow(changes: &mut BoxStream<'static, Change>, known: &mut BTreeMap<String, Bytes>, goal: &[(&str, &str)]) {
    while !known.iter().map(|(key, value)| (&**key, &**value)).eq(goal.iter().map(|(key, it)| (*key, it.as_bytes()))) {
        match changes.next().await.expect("a watch never ends") {
            Change::Listed(entries) => *known = entries.into_iter().map(|it| (it.key.last(), it.value)).collect(),
            Change::Put(entry) => drop(known.insert(entry.key.last(), entry.value)),
            Change::Deleted { key, .. } => drop(known.remove(&key.last())),
        }
    }
}

async fn a_watch_ends_up_with_what_a_list_has(kv: &dyn Kv) {
    let (prefix, mut known) = (Key::new("watch"), BTreeMap::new());
    assert_eq!(kv.watch(&prefix).next().await, Some(Change::Listed(Vec::new())));
    for (name, value) in [("a", Some("1")), ("b", Some("2")), ("gone", Some("3")), ("gone", None)] {
        set(kv, &prefix.join(name), value).await;
    }
    let mut changes = kv.watch(&prefix);
    follow(&mut changes, &mut known, &[("a", "1"), ("b", "2")]).await;
    set(kv, &Key::new("watched").join("elsewhere"), Some("0")).await;
    for (name, value) in [("a", None), ("b", Some("4")), ("c d", Some("5"))] {
        set(kv, &prefix.join(name), value).await;
    }
    follow(&mut changes, &mut known, &[("b", "4"), ("c d", "5")]).await;
    let listed = surely(async || kv.list(&prefix).await).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|entry| entry.key.last())), ["b", "c d"]);
}

fn events(number: u64) -> Vec<Event> {
    (0..3).map(|index| Event { key: "k".repeat(index).into(), data: format!("{number}.{index}").into() }).collect()
}

async fn append(log: &dyn Log, stream: &str, number: u64) -> Result<u64> {
    surely(async || log.append(stream, number.into(), &events(number)).await).await
}

async fn batches_are_stored_once_and_read_in_order(log: &dyn Log) {
    let (name, missing) = ("orders / é", BackboneError::NoStream("none".into()));
    assert_eq!(append(log, "none", 1).await, Err(missing.clone()));
    assert_eq!(log.read("none", Start::First).collect::<Vec<_>>().await, [Err(missing)]);
    surely(async || log.configure(name, Retention::default()).await).await.unwrap();
    let mut reader = log.read(name, Start::First);
    let mut batches = Vec::new();
    for number in 1..=12 {
        assert_eq!(append(log, name, number).await, Ok(number));
        assert_eq!(append(log, name, number.div_ceil(2)).await, Ok(number.div_ceil(2)));
        let batch = reader.next().await.unwrap().unwrap();
        assert_eq!((batch.number, &batch.events), (number, &events(number)));
        batches.push(batch);
    }
    let bounds = surely(async || log.bounds(name).await).await.unwrap();
    assert_eq!((bounds.first, bounds.next), (1, 13));
    for start in [Start::Batch(7), Start::Time(batches[6].time)] {
        assert_eq!(log.read(name, start).take(6).map(Result::unwrap).collect::<Vec<_>>().await, batches[6..]);
    }
}

async fn retention_refuses_or_leaves_a_gap(log: &dyn Log) {
    let keep = async |max_age, max_bytes| {
        surely(async || log.configure("short", Retention { max_age, max_bytes }).await).await.unwrap();
    };
    keep(None, Some(2000)).await;
    assert_eq!(append(log, "short", 1).await, Ok(1));
    let large = [Event { key: Bytes::new(), data: vec![0; 1990].into() }];
    assert!(log.append("short", 1 << 64, &large).await.is_err());
    assert_eq!(surely(async || log.bounds("short").await).await.unwrap().next, 2);
    keep(Some(Duration::from_millis(200)), None).await;
    for number in 2.. {
        append(log, "short", number).await.unwrap();
        if surely(async || log.bounds("short").await).await.unwrap().first > 1 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let first = log.read("short", Start::Batch(1)).next().await;
    assert!(matches!(first, Some(Err(BackboneError::Gap { expected: 1, .. }))), "{first:?}");
}

async fn the_bus_reaches_those_who_serve(bus: &dyn Bus) {
    let address = Key::new("group").join("a b");
    assert!(matches!(bus.request(&address, "?".into(), DEADLINE).await, Err(BackboneError::Unavailable(_))));
    let (mut one, mut other) = (bus.serve(&address).await.unwrap(), bus.serve(&address).await.unwrap());
    bus.broadcast(&address, "all".into()).await.unwrap();
    assert_eq!(one.next().await.unwrap().payload, "all");
    assert_eq!(other.next().await.unwrap().payload, "all");
    let answering = async { one.next().await.unwrap().answer("!".into()).await };
    assert_eq!(tokio::join!(bus.request(&address, "?".into(), DEADLINE), answering).0, Ok("!".into()));
    let unanswered = bus.request(&address, "?".into(), Duration::from_millis(20)).await;
    assert!(matches!(unanswered, Err(BackboneError::Unknown(_))));
}

async fn the_limit_of_size_is_exact(Backbone { kv, log, bus, .. }: &Backbone) {
    let (key, limit) = (Key::new("size").join("large"), bus.max_payload());
    let (over, too_large) = (Bytes::from(vec![7; limit + 1]), BackboneError::TooLarge { size: limit + 1, limit });
    let event = |size: usize| [Event { key: Bytes::new(), data: over.slice(..size - 8) }];
    surely(async || log.configure("large", Retention::default()).await).await.unwrap();
    assert_eq!(bus.broadcast(&key, over.clone()).await, Err(too_large.clone()));
    assert_eq!(surely(async || kv.swap(&key, None, Some(over.clone())).await).await, Err(too_large.clone()));
    assert_eq!(surely(async || log.append("large", 1, &event(limit + 1)).await).await, Err(too_large));
    assert_eq!(surely(async || log.append("large", u128::MAX, &event(limit)).await).await, Ok(1));
    assert!(log.read("large", Start::First).next().await.unwrap().unwrap().events == event(limit));
    drop(surely(async || kv.swap(&key, None, Some(over.slice(1..))).await).await);
    while surely(async || kv.get(&key).await).await.unwrap().is_none_or(|entry| entry.value.len() != limit) {}
    let long = Key::new(&"k".repeat(Key::LONGEST + 1));
    assert!(matches!(kv.list(&long).await, Err(BackboneError::TooLarge { .. })));
}

#[test]
fn the_embedded_store_conforms() {
    Bench::open(json!({})).conforms();
}

#[test]
fn the_embedded_store_conforms_under_injected_faults() {
    for seed in 0..3 {
        let mut bench = Bench::open(json!({}));
        bench.backbone = faults::unreliable(&bench.backbone, seed, 0.3);
        bench.conforms();
    }
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn three_nats_servers_conform_and_readers_outlive_their_leader() {
    let mut nats = Nats::up(3);
    let monitors = Vec::from_iter((0..3).map(|index| nats.monitor_url(index)));
    let bench = Bench::open(json!({ "url": nats.url(), "monitorUrls": monitors })).reached();
    let Backbone { kv, log, health, .. } = &bench.backbone;
    eventually_eq("the durability", Durability::Verified, || health.borrow().durability);
    bench.conforms();

    let (prefix, mut known) = (Key::new("outage"), BTreeMap::new());
    let (mut changes, mut reader) = (kv.watch(&prefix), log.read("outage", Start::First));
    let mut round = |number, value| {
        bench.run(async {
            surely(async || log.configure("outage", Retention::default()).await).await.unwrap();
            set(&**kv, &prefix.join("key"), Some(value)).await;
            append(&**log, "outage", number).await.unwrap();
            follow(&mut changes, &mut known, &[("key", value)]).await;
            assert_eq!(reader.next().await.unwrap().unwrap().events, events(number));
        });
    };
    round(1, "before");
    nats.kill(nats.leader());
    round(2, "after");
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn a_backbone_opens_without_nats_and_follows_it_up_and_down() {
    let mut nats = Nats::down(1).with_sync_interval("2m");
    let bench = Bench::open(json!({ "url": nats.url(), "monitorUrls": [nats.monitor_url(0)] }));
    let (kv, key) = (bench.backbone.kv.clone(), Key::new("key"));
    bench.wait_for_reason("cannot reach NATS");
    assert!(matches!(bench.run(kv.swap(&key, None, Some("lost".into()))), Err(BackboneError::Unavailable(_))));

    nats.start_all();
    let bench = bench.reached();
    eventually_eq("the durability", Durability::Unsafe, || bench.backbone.health.borrow().durability);
    let revision = bench.run(set(&*kv, &key, Some("kept")));
    nats.stop(0);
    bench.wait_for_reason("cannot reach NATS");
    assert!(matches!(bench.run(kv.swap(&key, Some(revision), None)), Err(BackboneError::Unavailable(_))));

    nats.start_all();
    assert_eq!(bench.reached().run(surely(async || kv.get(&key).await)).unwrap().unwrap().value, "kept");
}

#[test]
#[ignore = "needs nats-server: run tests/run"]
fn credentials_and_certificates_are_checked_and_a_refusal_says_why() {
    let certificates = Certificates::generate();
    let nats = Nats::down(1).with_user("line", "s3cret").with_tls(&certificates).started();
    let identity = certificates.client("node");
    let open = |ca: &str, password| {
        let tls = json!({ "ca": ca, "certificate": identity.certificate, "key": identity.key });
        Bench::open(json!({ "url": nats.url(), "user": "line", "password": password, "tls": tls }))
    };
    let admitted = open(&certificates.ca, "s3cret").reached();
    assert_eq!(admitted.backbone.health.borrow().durability, Durability::Unknown);
    open(&certificates.ca, "wrong").wait_for_reason("NATS refused the credentials");
    open(&Certificates::generate().ca, "s3cret").wait_for_reason("certificate");
}

#[test]
fn a_server_that_is_too_old_is_refused_by_its_version() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let bench = Bench::open(json!({ "url": format!("nats://{}", listener.local_addr().unwrap()) }));
    std::thread::spawn(move || {
        for mut link in listener.incoming().flatten() {
            drop(link.write_all(b"INFO {\"version\":\"2.10.26\",\"max_payload\":1048576}\r\n"));
            for _ in BufReader::new(&link).lines().map_while(Result::ok).filter(|line| line == "PING") {
                drop((&link).write_all(b"PONG\r\n"));
            }
        }
    });
    bench.wait_for_reason("version 2.10.26: upgrade it to 2.10.27 or later");
}
