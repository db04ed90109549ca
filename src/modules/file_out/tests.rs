use std::fs;
use std::path::PathBuf;

use futures_util::future::join_all;

use super::*;
use crate::message::{Claim, Data, Format, Map, Message};
use crate::module::FailureKind::{self, Permanent};
use crate::modules::tests::{Bench, message, settings};

const AWAY: FailureKind = FailureKind::Unreachable { retry_after: None };

struct Outlet {
    bench: Bench,
    action: Box<dyn Action>,
}

impl Outlet {
    async fn new(yaml: &str) -> Self {
        let bench = Bench::new();
        let Ok(Instance::Action(action)) = settings::<FileOut>(yaml).build(&bench.cx).await else { panic!("{yaml}") };
        Self { bench, action }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.bench.data_folder.path().join("files").join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn plant(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path("")).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// The kind of each verdict's failure.
    async fn deliver(&self, messages: impl Iterator<Item = Message>) -> Vec<Option<FailureKind>> {
        let batch: Vec<_> = messages.map(|message| Delivery { message, claim: Claim::free() }).collect();
        self.action.attempt(&batch).await.into_iter().map(|verdict| verdict.err().map(|it| it.kind)).collect()
    }

    async fn send(&self, payloads: &[&str]) -> Vec<Option<FailureKind>> {
        self.deliver(payloads.iter().map(|payload| message(payload))).await
    }
}

#[tokio::test]
async fn each_message_is_one_line_of_json_however_it_arrived() {
    let outlet = Outlet::new("path: deep/er/out.ndjson").await;
    let verdicts = outlet.send(&["{ \"a\": 1.50 }", "{broken", "\u{feff}{\r\n  \"b\": \"x\\ny \"\r\n}\n"]).await;
    assert_eq!(verdicts, [None, Some(Permanent), None]);
    outlet.deliver([Message::new("two\nlines", Map::new())].into_iter()).await;
    assert_eq!(outlet.read("deep/er/out.ndjson"), "{ \"a\": 1.50 }\n{\"b\": \"x\\ny \"}\n\"two\\nlines\"\n");
}

#[tokio::test]
async fn text_ends_in_one_line_break_and_bytes_in_none() {
    for (format, expected) in [("text", "old\none\ntwo\n"), ("bytes", "oldone\ntwo")] {
        let outlet = Outlet::new(&format!("{{ path: out, format: {format} }}")).await;
        outlet.plant("out", "old");
        outlet
            .deliver(["one\n", "two"].map(|it| Message::new(Data::raw(it, Format::Text), Map::new())).into_iter())
            .await;
        assert_eq!(outlet.read("out"), expected);
    }
}

#[tokio::test]
async fn a_torn_end_does_not_spoil_what_follows() {
    for (format, torn, expected) in [
        ("ndjson", "{\"ab\":", "{\"ab\":\n{\"ab\":1,\"c\":2}\n"),
        ("csv", "ab,c\n7", "ab,c\n7\n1,2\n"),
        ("csv", "ab,c\n7,\"x,", "ab,c\n7,\"x,\"\n1,2\n"),
        ("csv", "ab,c\n7,\"x\"\"\n", "ab,c\n7,\"x\"\"\n\"\n1,2\n"),
        ("csv", "ab,c\n7,5\" pipe\n", "ab,c\n7,5\" pipe\n1,2\n"),
        ("csv", "a", "ab,c\n1,2\n"),
    ] {
        let outlet = Outlet::new(&format!("{{ path: out, format: {format} }}")).await;
        outlet.plant("out", torn);
        assert_eq!(outlet.send(&[r#"{"ab":1,"c":2}"#]).await, [None]);
        assert_eq!(outlet.read("out"), expected);
    }
}

#[tokio::test]
async fn csv_has_one_header_and_refuses_a_message_that_does_not_fit_it() {
    let outlet = Outlet::new("{ path: out.csv, format: csv }").await;
    let verdicts = outlet.send(&["7", r#"{"a":1,"b":"x,\"y\""}"#, r#"[{"a":5},{"c":1}]"#]).await;
    assert_eq!(verdicts, [Some(Permanent), None, Some(Permanent)]);
    assert_eq!(outlet.send(&[r#"[{"b":[1,2],"a":null},{"a":3}]"#]).await, [None]);
    assert_eq!(outlet.read("out.csv"), "a,b\n1,\"x,\"\"y\"\"\"\n,\"[1,2]\"\n3,\n");
}

#[tokio::test]
async fn csv_keeps_to_the_header_of_a_file_that_was_there() {
    let outlet = Outlet::new("{ path: out.csv, format: csv }").await;
    outlet.plant("out.csv", "\u{feff}b,note,a\r\n");
    outlet.send(&[r#"{"a":1,"b":2}"#]).await;
    assert_eq!(outlet.read("out.csv"), "\u{feff}b,note,a\r\n2,,1\n");
}

#[tokio::test]
async fn text_never_becomes_a_formula_and_numbers_stay_numbers() {
    let outlet = Outlet::new("{ path: out.csv, format: csv }").await;
    outlet.send(&[r#"{"=a":"=1+1"}"#]).await;
    outlet.send(&[r#"{"=a":" @SUM(A1)"}"#, r#"{"=a":"-2+3"}"#, r#"{"=a":-2.5}"#, r#"{"=a":"-21,5"}"#]).await;
    assert_eq!(outlet.read("out.csv"), "'=a\n'=1+1\n' @SUM(A1)\n'-2+3\n-2.5\n\"-21,5\"\n");
}

#[tokio::test]
async fn lanes_that_start_a_file_together_write_its_header_once() {
    let outlet = Outlet::new("{ path: out.csv, format: csv }").await;
    join_all((0..8).map(|_| outlet.send(&[r#"{"a":1}"#]))).await;
    assert_eq!(outlet.read("out.csv"), format!("a\n{}", "1\n".repeat(8)));
}

#[tokio::test]
async fn a_batch_for_many_files_keeps_its_order_in_each() {
    let outlet = Outlet::new("path: '{{ data % 150 }}'").await;
    let verdicts = outlet.deliver((0..300).map(|number| message(&number.to_string()))).await;
    assert_eq!(verdicts, [None; 300]);
    assert!((0..150).all(|file| outlet.read(&file.to_string()) == format!("{file}\n{}\n", file + 150)));
}

#[tokio::test]
async fn a_missing_folder_stops_the_batch_until_it_is_there() {
    let outlet = Outlet::new("{ path: '{{ data }}/out', createFolders: false }").await;
    fs::create_dir_all(outlet.path("1")).unwrap();
    assert_eq!(outlet.send(&["1", "2", "1"]).await, [None, Some(AWAY)]);
    fs::create_dir(outlet.path("2")).unwrap();
    assert_eq!(outlet.send(&["2", "1"]).await, [None, None]);
    assert_eq!([outlet.read("1/out"), outlet.read("2/out")], ["1\n1\n", "2\n"]);
}

#[tokio::test]
async fn a_bad_name_fails_its_message_alone_but_a_bad_fixed_path_is_an_outage() {
    let outlet = Outlet::new("path: '{{ data }}/out'").await;
    outlet.plant("file", "");
    let long = format!("\"{}\"", "n".repeat(300));
    let verdicts = outlet.send(&[r#""..""#, r#""a/b""#, &long, r#""file""#, r#""fine""#]).await;
    assert_eq!(verdicts, [Some(Permanent), Some(Permanent), Some(Permanent), Some(Permanent), None]);

    let outlet = Outlet::new("path: file/out").await;
    outlet.plant("file", "");
    assert_eq!(outlet.send(&["1", "2"]).await, [Some(AWAY)]);
}

#[tokio::test]
async fn a_deployed_flow_cannot_write_outside_its_folders() {
    let bench = Bench::new();
    let refusal = settings::<FileOut>("path: ../store/out").build(&bench.cx).await.err().unwrap();
    assert!(refusal.reason.contains("belongs to the node"), "{refusal}");
    assert_eq!(Outlet::new("path: '../{{ data }}'").await.send(&["1"]).await, [Some(Permanent)]);
}
