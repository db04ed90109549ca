//! Supervision of modules that misbehave as none of the real ones does.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::*;
use crate::backbone::Backbone;
use crate::cluster::Cluster;
use crate::event::{Initiator, Status};
use crate::ingest::Ingest;
use crate::message::{Claim, Delivery, Map, Message, Value};
use crate::module::*;
use crate::mqtt::Broker;
use crate::settings::Settings;

const EXAMPLE: Example = Example { settings: "", input: "", output: "" };

/// Emits its numbers in one batch.
#[derive(Clone, Deserialize, JsonSchema)]
struct Numbers {
    numbers: Vec<i64>,
}

impl Module for Numbers {
    const TYPE: &str = "numbers";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = EXAMPLE;

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Source(Box::new(self.clone())))
    }
}

impl Source for Numbers {
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async {
            if self.numbers.is_empty() {
                std::future::pending::<()>().await;
            }
            Ok(self
                .numbers
                .drain(..)
                .map(|n| Delivery { message: Message::new(n, Map::new()), claim: Claim::free() })
                .collect())
        })
    }
}

/// Panics on a negative number.
#[derive(Clone, Deserialize, JsonSchema)]
struct Fragile {
    #[serde(default)]
    slow: bool,
}

impl Module for Fragile {
    const TYPE: &str = "fragile";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = EXAMPLE;

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        if self.slow {
            std::future::pending::<()>().await;
        }
        Ok(Instance::Transform(Box::new(self.clone())))
    }
}

impl Transform for Fragile {
    fn apply(&self, message: &Message) -> Verdict {
        assert!(!matches!(message.data.value()?, Value::Int(..0)), "a negative number");
        Ok(Output::Pass(Port::MAIN))
    }
}

fn with_runtime(test: impl AsyncFnOnce(&Runtime)) {
    static CATALOG: Catalog = &[ModuleType::of::<Numbers>(), ModuleType::of::<Fragile>()];
    let (folder, settings) = (tempfile::tempdir().unwrap(), Arc::new(Settings::default()));
    let store = Store::open(folder.path(), None).unwrap();
    actix::System::new().block_on(async {
        let cluster = Cluster::new(settings.clone(), Backbone::open(&settings, &store));
        let (ingest, broker) = (Ingest::new(&settings), Broker::open(&settings, store.clone()).unwrap());
        let services = Arc::new(Services { settings, ingest, broker, cluster });
        let runtime =
            Runtime::load(Parts { store: store.clone(), services, catalog: CATALOG, events: Events::default() })
                .await
                .unwrap();
        runtime.begin().await.unwrap();
        tokio::time::timeout(Duration::from_secs(60), test(&runtime)).await.expect("the state was never reached");
        runtime.end().await.unwrap();
        for ModuleCounts { counts, queued } in
            runtime.modules(None).await.unwrap().into_iter().map(|module| module.counts)
        {
            assert_eq!(counts.received, counts.finished() + queued);
        }
    });
    store.close().unwrap();
}

async fn deploy(runtime: &Runtime, top: &str, numbers: &str, settings: &str) -> FlowView {
    let text = format!(
        "id: f\n{top}\nmodules:\n  a: {{ type: numbers, numbers: {numbers} }}\n  b: {{ type: fragile, from: a, {settings} }}"
    );
    runtime
        .deploy(Deploy { text, id: None, by: Initiator::Cloud, trusted_folder: None, discard: false })
        .await
        .unwrap()
        .flow
}

async fn until(runtime: &Runtime, holds: impl Fn(&ModuleView) -> bool) -> ModuleView {
    loop {
        match runtime.module(&"f.b".parse().unwrap()).await {
            Ok(module) if holds(&module) => return module,
            _ => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    }
}

#[test]
fn a_panic_spends_an_attempt_of_its_own_message_and_of_no_other() {
    with_runtime(async |runtime| {
        let flow = deploy(runtime, "", "[1, 2, -3, 4, 5]", "retry: { max: 1, delay: 1ms }").await;
        let module = until(runtime, |module| module.counts.counts.finished() == 5).await;
        assert_eq!((module.counts.counts.completed, module.health.status), (4, Status::Ok));
        let letters = runtime.dead_letters(&flow.id, None, Paging { from: 0, limit: 10 }).await.unwrap().items;
        assert_eq!((letters[0].attempts, letters[0].reason.as_str()), (2, "Crashed: a negative number"));
        assert_eq!(letters[0].content.message.get("data"), Some(&Value::Int(-3)));
    });
}

#[test]
fn a_module_that_keeps_crashing_is_in_error_until_it_handles_a_message() {
    with_runtime(async |runtime| {
        deploy(runtime, "", "[-1, -2, -3, -4, -5, 6]", "").await;
        assert_eq!(
            until(runtime, |module| module.health.status == Status::Error && module.dead_letters == 5)
                .await
                .counts
                .queued,
            1
        );
        until(runtime, |module| module.health.status == Status::Ok && module.counts.counts.completed == 1).await;
    });
}

#[test]
fn a_module_that_keeps_crashing_halts_a_flow_that_asks_for_it() {
    with_runtime(async |runtime| {
        let id = deploy(runtime, "haltOnError: true", "[-1, -2, -3, -4, -5, 6]", "").await.id;
        until(runtime, |module| module.state == ModuleState::Stopped).await;
        let flow = runtime.flow(&id).unwrap();
        assert_eq!(
            (flow.health.status, flow.health.reason.as_deref()),
            (Status::Error, Some("b: Crashed: a negative number"))
        );
    });
}

#[test]
fn a_module_that_initialises_too_slowly_is_in_error() {
    with_runtime(async |runtime| {
        let flow = deploy(runtime, "", "[1]", "slow: true, initTimeout: 20ms").await;
        assert!(flow.running && flow.health.reason.unwrap().contains("initTimeout of 20ms"));
    });
}

#[test]
fn a_stop_is_answered_while_a_module_initialises() {
    with_runtime(async |runtime| {
        let stop = async {
            until(runtime, |module| module.state == ModuleState::Started).await;
            runtime.set_flow(&"f".parse().unwrap(), false).await.unwrap()
        };
        let (deployed, stopped) = tokio::join!(deploy(runtime, "", "[1]", "slow: true, initTimeout: 1h"), stop);
        assert!(!deployed.running && !stopped.running);
    });
}
