//! `cluster-state-filter`: lets messages through on the nodes where its start policy is active.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::cluster::Gate;
use crate::message::Message;
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Output, Port, Profile, Transform, Verdict};

/// Passes messages on while its own `start` policy is active on this node. At other times they end here and
/// count as completed. It lets a source run on every node and take effect on some: see [Clustering](clustering.md).
#[derive(Deserialize, JsonSchema)]
pub struct ClusterStateFilter {}

impl Module for ClusterStateFilter {
    const TYPE: &'static str = "cluster-state-filter";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example { settings: "start: singleNode", input: r#"{"tick":7}"#, output: r#"{"tick":7}"# };

    fn profile(&self) -> Profile {
        Profile { filters_by_policy: true, ..Profile::of(Self::KIND) }
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Transform(Box::new(Gated(cx.gate.clone()))))
    }
}

struct Gated(Option<Gate>);

impl Transform for Gated {
    fn apply(&self, message: &Message) -> Verdict {
        let mut message = message.clone();
        let passes = self.0.as_ref().is_none_or(|gate| gate.let_through([&mut message]));
        Ok(if passes { Output::One(Port::MAIN, message) } else { Output::Nothing })
    }
}
