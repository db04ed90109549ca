//! What a module implements, and what it is handed.
//!
//! A module is a settings struct that implements [`Module`], and one of [`Source`], [`Transform`],
//! [`Stateful`] and [`Action`]. Queues, retries, reconnects, counters and acknowledgement are its host's work.

mod catalog;
mod context;
mod failure;
mod kinds;
mod machine;
mod memo;
mod profile;
mod stateful;

pub use catalog::{Blueprint, Catalog, ModuleType};
pub use context::{Clock, Context, Services};
pub use failure::{Failure, FailureKind};
pub use kinds::{Action, Instance, Output, Pipeline, Port, Source, Transform, Verdict};
pub use machine::{Changes, Keys, Machine};
pub use memo::Memo;
pub use profile::{Kind, Profile};
pub use stateful::{Exact, Keyed, Stateful};

/// A module's own settings. Their doc comments are its help text, and their schema checks flow files.
pub trait Module: serde::de::DeserializeOwned + schemars::JsonSchema + Send + Sync + 'static {
    /// Its `type` in a flow file.
    const TYPE: &'static str;
    const KIND: Kind;
    const EXAMPLE: Example;

    /// Where these settings make the module differ from others of its kind.
    fn profile(&self) -> Profile {
        Profile::of(Self::KIND)
    }

    /// Faults that no single setting shows, found with no node and no I/O.
    fn check(&self) -> Vec<SettingFault> {
        Vec::new()
    }

    /// Runs on the flow's thread within `initTimeout`, and again after a crash or a changed secret.
    /// A failure puts the module in Error, so reaching out to a peer belongs in `connect` instead.
    fn build(&self, cx: &Context) -> impl Future<Output = Result<Instance, Failure>>;
}

/// Shown in the reference and the console.
#[derive(Clone, Copy, Debug)]
pub struct Example {
    /// The module's own settings, as YAML.
    pub settings: &'static str,
    /// For a transform, `data` as JSON. Otherwise a few words.
    pub input: &'static str,
    /// For a transform, each output's `data` as a line of JSON. Otherwise a few words.
    pub output: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SettingFault {
    /// The keys that lead to the setting. Empty for the module as a whole.
    pub path: Vec<String>,
    pub reason: String,
}

impl SettingFault {
    pub fn new(path: &[&str], reason: impl ToString) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), reason: reason.to_string() }
    }
}
