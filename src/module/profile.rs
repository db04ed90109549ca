//! What is known about a module from its settings alone.

use std::time::Duration;

use serde::Serialize;

use crate::mqtt::LocalSubscription;

use crate::ingest::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Source,
    Transform,
    Action,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub has_main_port: bool,
    /// Its ports other than the main one and `failed`.
    pub ports: Vec<String>,
    /// Ports that would lose messages unnoticed if left unwired, each with the way to mend that.
    pub must_wire: Vec<(String, &'static str)>,
    /// The default of `persistent`, unless it follows a source that keeps its messages.
    pub persistent: bool,
    /// The default of `retry.max`.
    pub retries: u32,
    /// The default of `initTimeout`.
    pub init_timeout: Duration,
    /// A source that keeps each message until it is finished, so that what follows need not store it.
    pub keeps_messages: bool,
    /// A source whose caller waits for a `reply`.
    pub awaits_reply: bool,
    /// An action that answers the caller, and so cannot follow a persistent queue.
    pub replies: bool,
    /// A transform with state, which is always persistent.
    pub stateful: bool,
    /// A transform that runs on standby too, and obeys its start policy by itself.
    pub filters_by_policy: bool,
    /// A source whose next message may go to another node, so that no module after it can keep state.
    pub shares_work: bool,
    /// A setting by which a peer keeps the module's place, if it is left to a default that names the node.
    pub differs_by_node: Option<&'static str>,
    /// An action that works from a persistent queue, beside the flow: its main port gives each message
    /// as it arrives, whatever becomes of the attempt.
    pub works_aside: bool,
    /// How many messages an action works on at once, in any order. Its lanes and its queue are sized to that.
    pub capacity: Option<usize>,
    /// What a source takes from the embedded broker, which keeps it for as long as the flow is deployed.
    pub subscription: Option<LocalSubscription>,
    /// What a source takes on the HTTP endpoint, for as long as its flow is deployed.
    pub route: Option<Route>,
}

impl Profile {
    pub fn stateful() -> Self {
        Self { persistent: true, stateful: true, ..Self::of(Kind::Transform) }
    }

    pub fn of(kind: Kind) -> Self {
        let action = kind == Kind::Action;
        Self {
            has_main_port: true,
            ports: Vec::new(),
            must_wire: Vec::new(),
            persistent: action,
            retries: if action { 3 } else { 0 },
            init_timeout: Duration::from_secs(30),
            keeps_messages: false,
            awaits_reply: false,
            replies: false,
            stateful: false,
            filters_by_policy: false,
            shares_work: false,
            differs_by_node: None,
            works_aside: false,
            capacity: None,
            subscription: None,
            route: None,
        }
    }
}
