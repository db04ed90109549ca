//! Module types with their settings structs erased, so that the rest of the node is generic.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use schemars::{Schema, SchemaGenerator};

use super::{Context, Example, Failure, Instance, Kind, Module, Profile, SettingFault};

pub type Catalog = &'static [ModuleType];

type Parsed = Result<Arc<dyn Blueprint>, serde_path_to_error::Error<serde_json::Error>>;

pub struct ModuleType {
    pub name: &'static str,
    pub kind: Kind,
    pub example: Example,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub parse: fn(&serde_json::Value) -> Parsed,
}

impl ModuleType {
    pub const fn of<M: Module>() -> Self {
        Self {
            name: M::TYPE,
            kind: M::KIND,
            example: M::EXAMPLE,
            schema: M::json_schema,
            parse: |settings| Ok(Arc::new(serde_path_to_error::deserialize::<_, M>(settings)?)),
        }
    }
}

/// A [`Module`] of any type.
pub trait Blueprint: Send + Sync {
    fn profile(&self) -> Profile;
    fn check(&self) -> Vec<SettingFault>;
    fn build<'a>(&'a self, cx: &'a Context) -> LocalBoxFuture<'a, Result<Instance, Failure>>;
}

impl<M: Module> Blueprint for M {
    fn profile(&self) -> Profile {
        Module::profile(self)
    }

    fn check(&self) -> Vec<SettingFault> {
        Module::check(self)
    }

    fn build<'a>(&'a self, cx: &'a Context) -> LocalBoxFuture<'a, Result<Instance, Failure>> {
        Box::pin(Module::build(self, cx))
    }
}
