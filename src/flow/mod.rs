//! From a flow file to a checked graph.
//!
//! The text becomes a tree of untyped scalars (`yaml`), which each setting's schema gives a type
//! (`shape`, `conform`), which serde turns into settings (`setting`), which are wired (`graph`).
//!
//! - Reading a flow needs no node, and resolves no secret.
//! - Every fault is reported at once, with its place. What a fault hides is left unjudged, so that
//!   it causes no false ones.
//! - Time and memory grow in step with the file, whatever its aliases expand to.

mod advice;
mod conform;
mod diagnostics;
mod document;
mod files;
mod graph;
mod hosting;
mod reference;
mod scalar;
mod schema;
mod setting;
mod shape;
#[cfg(test)]
mod tests;
mod yaml;

use std::fmt;
use std::sync::Arc;

pub use crate::cluster::Start;
pub use diagnostics::{Diagnostic, Diagnostics};
pub use document::parse;
pub use files::{ContentFault, FileError, decode, find_files, read_file};
pub use hosting::{Hosting, QueueMode, QueueSettings, Retry, WhenUnreachable};
pub use reference::reference;
pub use schema::schema;

use crate::message::{FlowId, ModuleKey};
use crate::module::{Blueprint, ModuleType, Profile};

/// A flow with no faults, and with every default applied.
#[derive(Clone, Debug)]
pub struct Flow {
    pub id: FlowId,
    pub name: String,
    pub description: Option<String>,
    pub halt_on_error: bool,
    /// Each comes after all that feed it, and otherwise in the order of the file.
    pub modules: Vec<ModuleSpec>,
    fingerprint: u128,
}

impl Flow {
    /// The same for files that differ only in comments, spacing, line ends, or YAML against JSON.
    pub fn fingerprint(&self) -> u128 {
        self.fingerprint
    }
}

#[derive(Clone)]
pub struct ModuleSpec {
    pub key: ModuleKey,
    pub name: String,
    pub module_type: &'static ModuleType,
    pub blueprint: Arc<dyn Blueprint>,
    pub profile: Profile,
    pub hosting: Hosting,
    /// For each [`crate::module::Port`], the places in [`Flow::modules`] that it feeds, ascending.
    pub outputs: Vec<Vec<usize>>,
    pub renamed_from: Option<ModuleKey>,
}

impl ModuleSpec {
    /// The names of its ports, in the order of `outputs`. The main port's is empty.
    pub fn port_names(&self) -> impl Iterator<Item = &str> {
        graph::port_names(&self.profile)
    }
}

impl fmt::Debug for ModuleSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModuleSpec")
            .field("key", &self.key)
            .field("type", &self.module_type.name)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
