//! The settings that every module has.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Start;
use crate::expr::Expr;
use crate::message::ModuleKey;
use crate::module::{Profile, SettingFault};
use crate::settings::{Period, Size};

const MEMORY_QUEUE_SIZE: u64 = 1000;
const MEMORY_QUEUE_BYTES: u64 = 32 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RETRY_MAX_DELAY: Duration = Duration::from_mins(1);

/// A capacity is spread over this many lanes at most: enough that a slow message holds up few others,
/// and few enough that a large one moves in batches.
const CAPACITY_LANES: usize = 32;

/// How a module's host runs it.
#[derive(Clone, Debug)]
pub struct Hosting {
    pub persistent: bool,
    pub queue: QueueSettings,
    pub retry: Retry,
    pub dead_letters: bool,
    pub delay: Duration,
    pub concurrency: usize,
    /// How many messages a lane has in flight, if that follows from the module's capacity.
    pub lane_share: Option<usize>,
    pub order_by: Option<Expr>,
    pub halt_on_error: bool,
    pub init_timeout: Duration,
    pub start: Start,
    pub stop_on_quorum_loss: bool,
}

impl Hosting {
    pub fn is_cluster_aware(&self) -> bool {
        self.start.is_placed() || self.stop_on_quorum_loss
    }
}

/// A limit is `None` only on a persistent queue that sets none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    pub size: Option<u64>,
    pub max_bytes: Option<u64>,
    pub mode: QueueMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueMode {
    /// Pushes back on the modules before it.
    #[default]
    Wait,
    /// Drops the message that arrives.
    DropWrite,
    /// Drops the message at the head.
    DropOldest,
    /// Drops the message that was queued last.
    DropNewest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub max: u32,
    pub delay: Duration,
    pub backoff: f64,
    pub max_delay: Duration,
    pub when_unreachable: WhenUnreachable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenUnreachable {
    /// Waits for as long as it takes, and spends no retry.
    #[default]
    Wait,
    /// Spends retries, as any other failure does.
    Count,
}

/// These settings are the same on every module.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shared {
    /// The ports that feed it: `hot` is the main port of that module, and `hot.failed` another. A source has none.
    #[serde(default)]
    #[schemars(with = "Wires")]
    #[expect(dead_code, reason = "wires are read with their places, from the settings themselves")]
    from: serde::de::IgnoredAny,
    /// Shown in logs, notifications and the console. By default, the module's key.
    pub name: Option<String>,
    /// The key that it had in the deployed version. Its queue and dead letters move to this key.
    pub renamed_from: Option<ModuleKey>,
    /// Whether each message is synced to disk before the module tries it. By default true on actions,
    /// except `log`, `reply` and those that follow only sources that keep their own messages.
    pub persistent: Option<bool>,
    #[serde(default)]
    queue: WrittenQueue,
    #[serde(default)]
    retry: WrittenRetry,
    /// False drops, and counts, a message that has failed for good.
    #[schemars(extend("default" = true))]
    dead_letters: Option<bool>,
    /// The least gap between messages: a rate limit, and paced catch-up.
    #[serde(default)]
    delay: Period,
    /// How many independent lanes work at once.
    #[schemars(range(min = 1, max = 1024), extend("default" = 1))]
    concurrency: Option<usize>,
    /// Messages for which this has the same value share a lane, and so stay in order.
    order_by: Option<Expr>,
    /// Whether the flow is restarted when this module reaches Error.
    #[serde(default)]
    halt_on_error: bool,
    /// How long the module may take to initialise.
    #[schemars(extend("default" = "30s"))]
    init_timeout: Option<Period>,
    /// When the module starts, and on which nodes of a cluster.
    #[serde(default)]
    pub start: Start,
    /// Stops the module while a zone of its node lacks quorum.
    #[serde(default)]
    stop_on_quorum_loss: bool,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Wires {
    One(String),
    Several(Vec<String>),
}

/// The messages that wait for the module.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenQueue {
    /// The most messages. By default 1000 in memory, and on disk as many as fit.
    #[schemars(range(min = 1))]
    size: Option<u64>,
    /// The most bytes. By default 32MiB in memory, and on disk as many as fit.
    max_bytes: Option<Size>,
    /// What a full queue does.
    #[serde(default)]
    mode: QueueMode,
}

/// What follows a failure that another attempt may mend.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenRetry {
    /// Retries after the first attempt: 3 means four attempts. By default 3 on actions, else 0.
    max: Option<u32>,
    /// The wait before the first retry.
    #[schemars(extend("default" = Period(RETRY_DELAY)))]
    delay: Option<Period>,
    /// What each wait is multiplied by to give the next.
    #[schemars(range(min = 1), extend("default" = 1))]
    backoff: Option<f64>,
    /// The longest wait. By default `1m`, or `delay` if that is longer.
    max_delay: Option<Period>,
    /// What a message does while its destination cannot be reached.
    #[serde(default)]
    when_unreachable: WhenUnreachable,
}

impl Shared {
    /// Faults that the schema cannot express.
    pub fn check(&self) -> Vec<SettingFault> {
        let mut faults = Vec::new();
        if self.queue.max_bytes == Some(Size(0)) {
            faults.push(SettingFault::new(&["queue", "maxBytes"], "must be more than 0"));
        }
        if self.init_timeout == Some(Period::default()) {
            faults.push(SettingFault::new(&["initTimeout"], "must be more than 0"));
        }
        if let (Some(delay), Some(most)) = (self.retry.delay, self.retry.max_delay)
            && most < delay
        {
            faults.push(SettingFault::new(&["retry", "maxDelay"], format!("must be at least retry.delay ({delay})")));
        }
        if self.start == Start::Partitions(Vec::new()) {
            faults.push(SettingFault::new(&["start", "partitions"], "must name at least one partition"));
        }
        faults
    }

    pub fn mode(&self) -> QueueMode {
        self.queue.mode
    }

    pub fn into_hosting(self, profile: &Profile, persistent: bool) -> Hosting {
        let Self { queue, retry, .. } = self;
        let in_memory = |limit| (!persistent).then_some(limit);
        let longest = retry.max_delay.map(|period| period.0);
        let delay = retry.delay.map_or(RETRY_DELAY.min(longest.unwrap_or(RETRY_DELAY)), |period| period.0);
        let concurrency = self.concurrency.or(profile.capacity.map(|it| it.clamp(1, CAPACITY_LANES))).unwrap_or(1);
        let share = |capacity: usize| if self.order_by.is_some() { 1 } else { capacity.div_ceil(concurrency) };
        Hosting {
            persistent,
            queue: QueueSettings {
                size: queue.size.or(in_memory(profile.capacity.map_or(MEMORY_QUEUE_SIZE, |it| it as u64))),
                max_bytes: queue.max_bytes.map(|size| size.0).or(in_memory(MEMORY_QUEUE_BYTES)),
                mode: queue.mode,
            },
            retry: Retry {
                max: retry.max.unwrap_or(profile.retries),
                delay,
                backoff: retry.backoff.unwrap_or(1.0),
                max_delay: longest.unwrap_or(RETRY_MAX_DELAY.max(delay)),
                when_unreachable: retry.when_unreachable,
            },
            dead_letters: self.dead_letters.unwrap_or(true),
            delay: self.delay.0,
            concurrency,
            lane_share: profile.capacity.map(share),
            order_by: self.order_by,
            halt_on_error: self.halt_on_error,
            init_timeout: self.init_timeout.map_or(profile.init_timeout, |period| period.0),
            start: self.start,
            stop_on_quorum_loss: self.stop_on_quorum_loss,
        }
    }
}
