//! What the tests of all modules share, and the test of their examples.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::CATALOG;
use crate::backbone::Backbone;
use crate::cluster::Cluster;
use crate::ingest::Ingest;
use crate::message::{Data, Format, Map, Message, Timestamp};
use crate::module::{Clock, Context, Instance, Kind, Memo, Output, Port, Services, Transform};
use crate::mqtt::Broker;
use crate::settings::{Access, Settings};
use crate::store::Store;

/// The context of a deployed flow's module, on a node of its own that listens nowhere.
pub struct Bench {
    pub cx: Context,
    pub data_folder: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        let data_folder = tempfile::tempdir().unwrap();
        let settings = Arc::new(Settings { data_directory: data_folder.path().into(), ..Settings::default() });
        let store = Store::open(&data_folder.path().join("store"), None).unwrap();
        let memo = Memo { queue: store.queue("module"), store: store.clone() };
        let access = Access::new(&settings, false, data_folder.path());
        let cluster = Cluster::new(settings.clone(), Backbone::open(&settings, &store));
        let (ingest, broker) = (Ingest::new(&settings), Broker::open(&settings, store).unwrap());
        let node = Arc::new(Services { settings, ingest, broker, cluster });
        let cx = Context {
            outages: Default::default(),
            id: "flow.module".parse().unwrap(),
            log_target: "test".into(),
            node,
            clock: Clock,
            access,
            memo,
            gate: None,
        };
        Self { cx, data_folder }
    }
}

pub fn settings<M: DeserializeOwned>(yaml: &str) -> M {
    serde_json::from_value(serde_saphyr::from_str(yaml).unwrap()).unwrap()
}

pub fn message(json: &str) -> Message {
    Message::new(Data::raw(json.to_owned(), Format::Json), Map::from_iter([("topic", "plant/a/temp")]))
}

pub fn outputs(transform: &dyn Transform, input: &Message) -> Vec<Message> {
    match transform.apply(input).unwrap() {
        Output::Nothing => Vec::new(),
        Output::Pass(_) => vec![input.clone()],
        Output::One(_, output) => vec![output],
        Output::Many(_, outputs) => outputs.collect(),
    }
}

#[tokio::test]
async fn every_example_is_valid_and_each_transform_gives_the_output_it_shows() {
    let bench = Bench::new();
    for module in CATALOG {
        let name = module.name;
        let blueprint = (module.parse)(&settings(module.example.settings)).unwrap_or_else(|it| panic!("{name}: {it}"));
        assert_eq!(blueprint.check(), [], "{name}");
        // An example whose outputs hold times describes them in words.
        if module.kind == Kind::Transform && !module.example.output.starts_with("a message") {
            let outputs = match blueprint.build(&bench.cx).await.unwrap() {
                Instance::Transform(transform) => outputs(&*transform, &message(module.example.input)),
                Instance::Stateful(mut machine) => {
                    module.example.input.lines().for_each(|line| machine.apply(&message(line)).unwrap());
                    machine.advance(Timestamp::now().plus(Duration::from_secs(3600)));
                    let sent = machine.take_changes().outputs.into_iter();
                    sent.filter_map(|(port, output)| (port == Port::MAIN).then_some(output)).collect()
                }
                _ => panic!("{name} is not a transform"),
            };
            let lines: Vec<_> =
                outputs.iter().map(|it| serde_json::to_string(it.data.value().unwrap()).unwrap()).collect();
            assert_eq!(lines.join("\n"), module.example.output, "{name}");
        }
    }
}
