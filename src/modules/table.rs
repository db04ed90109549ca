//! `table`: values by key, which every node of the cluster can read.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::backbone::{BackboneError, Key, Kv};
use crate::expr::{Expr, FieldPath, Template};
use crate::message::{Delivery, Message, Value};
use crate::module::{Action, Context, Example, Failure, Instance, Kind, Module, Output, Port, SettingFault, Verdict};

/// Puts, gets or deletes a value in a table that all flows on all nodes share, and passes the message on.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Table {
    /// The table's name. It needs no creating.
    #[serde(default = "default_table")]
    table: String,
    /// What to do with the key.
    operation: Operation,
    /// Any text. With the table's name it may take 470 bytes, where a byte other than a letter, a
    /// digit, `-` or `_` counts as three.
    key: Template,
    /// What `put` stores. The default is `data`.
    value: Option<Expr>,
    /// The field in which `get` leaves the value, or null if the key is absent. The default is `data`.
    target: Option<FieldPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Operation {
    Put,
    Get,
    Delete,
}

fn default_table() -> String {
    "default".into()
}

impl Module for Table {
    const TYPE: &'static str = "table";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "table: recipes\noperation: get\nkey: \"{{ data.product }}\"\ntarget: data.recipe",
        input: r#"{"product": "A7"}"#,
        output: "That message, with what any node last put under A7 in data.recipe",
    };

    fn check(&self) -> Vec<SettingFault> {
        let faults = [
            (self.value.is_some() && self.operation != Operation::Put, "value", "only put stores a value: drop it"),
            (self.target.is_some() && self.operation != Operation::Get, "target", "only get has a result: drop it"),
        ];
        faults.into_iter().filter(|fault| fault.0).map(|(_, key, reason)| SettingFault::new(&[key], reason)).collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let (kv, prefix) = (cx.node.cluster.backbone().kv.clone(), Key::new("tables").join(&self.table));
        Ok(Instance::Action(Box::new(Rows { settings: self.clone(), kv, prefix })))
    }
}

struct Rows {
    settings: Table,
    kv: Arc<dyn Kv>,
    prefix: Key,
}

impl Action for Rows {
    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        // The default pipeline hands over one message at a time.
        Box::pin(async { vec![self.apply(&batch[0].message).await] })
    }
}

impl Rows {
    async fn apply(&self, message: &Message) -> Verdict {
        let key = self.prefix.join(&self.settings.key.render(message)?);
        match self.settings.operation {
            Operation::Get => return self.get(&key, message).await,
            Operation::Delete => self.write(&key, None).await?,
            Operation::Put => {
                let mut value = Vec::new();
                match &self.settings.value {
                    Some(expression) => expression.eval(message)?.encode(&mut value),
                    None => message.data.value()?.encode(&mut value),
                }
                self.write(&key, Some(value.into())).await?;
            }
        }
        Ok(Output::Pass(Port::MAIN))
    }

    async fn get(&self, key: &Key, message: &Message) -> Verdict {
        let value = self.kv.get(key).await?.map_or(Ok(Value::Null), |entry| Value::decode(&entry.value));
        let value = value.map_err(|_| Failure::permanent("the stored value is damaged: put it again"))?;
        let mut answered = message.clone();
        match &self.settings.target {
            Some(target) => target.set(&mut answered, value)?,
            None => answered.data = value.into(),
        }
        Ok(Output::One(Port::MAIN, answered))
    }

    /// The last writer wins. Since each write is a swap, one that arrives late cannot replace a later value.
    async fn write(&self, key: &Key, value: Option<Bytes>) -> Result<(), BackboneError> {
        loop {
            let revision = self.kv.get(key).await?.map(|entry| entry.revision);
            match self.kv.swap(key, revision, value.clone()).await {
                Err(BackboneError::Conflict) => {}
                result => return result.map(drop),
            }
        }
    }
}
