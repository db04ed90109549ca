//! One instance of a module, called so that its panics stay its own.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::stateful::StatefulAction;
use crate::message::{Delivery, Message};
use crate::module::{
    Action, Context, Failure, FailureKind, Instance, Output, Pipeline, Port, Source, Transform, Verdict,
};
use crate::runtime::deployment::DeployedModule;
use crate::store::Store;

/// Small enough that the next module and the disk work on one batch while this one makes the next.
const TRANSFORM_BATCH: usize = 128;

/// What a panic said.
pub struct Panic(pub String);

impl From<Box<dyn Any + Send>> for Panic {
    fn from(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self(format!("Crashed: {}", text.unwrap_or("no reason given")))
    }
}

pub async fn guarded<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(Panic::from)
}

pub struct Worker {
    role: Role,
    cx: Option<Context>,
}

enum Role {
    Source(Mutex<Box<dyn Source>>),
    Transform(Box<dyn Transform>),
    Action(Box<dyn Action>),
}

impl Worker {
    pub async fn build(module: &DeployedModule, store: &Store, cx: Context) -> Result<Self, String> {
        let instance = module.spec().blueprint.build(&cx).await.map_err(|failure| failure.reason)?;
        let role = match instance {
            Instance::Source(source) => Role::Source(Mutex::new(source)),
            Instance::Transform(transform) => Role::Transform(transform),
            Instance::Stateful(machine) => {
                Role::Action(Box::new(StatefulAction::load(machine, module, store, cx.clock).await?))
            }
            Instance::Action(action) => Role::Action(action),
        };
        Ok(Self { role, cx: Some(cx) })
    }

    /// What the lanes of a source run. With a queue of its own, a source has every shared setting too.
    pub fn passing() -> Self {
        struct Pass;
        impl Transform for Pass {
            fn apply(&self, message: &Message) -> Verdict {
                message
                    .failure
                    .as_ref()
                    .map_or(Ok(Output::Pass(Port::MAIN)), |note| Err(Failure::permanent(&note.message)))
            }
        }
        Self { role: Role::Transform(Box::new(Pass)), cx: None }
    }

    pub fn source(&self) -> Option<&Mutex<Box<dyn Source>>> {
        match &self.role {
            Role::Source(source) => Some(source),
            _ => None,
        }
    }

    pub fn pipeline(&self) -> Pipeline {
        match &self.role {
            Role::Action(action) => action.pipeline(),
            _ => Pipeline { batch: TRANSFORM_BATCH, window: TRANSFORM_BATCH },
        }
    }

    pub fn secrets_changed(&self) -> bool {
        self.cx.as_ref().is_some_and(|cx| cx.access.changed())
    }

    pub async fn connect(&self) -> Result<(), Failure> {
        match &self.role {
            Role::Source(source) => source.lock().await.connect().await,
            Role::Transform(_) => Ok(()),
            Role::Action(action) => action.connect().await,
        }
    }

    pub async fn lost(&self) -> Failure {
        match &self.role {
            Role::Action(action) => action.lost().await,
            _ => std::future::pending().await,
        }
    }

    pub async fn attempt(&self, batch: &[Delivery]) -> Vec<Verdict> {
        match &self.role {
            Role::Source(_) => Vec::new(),
            Role::Action(action) => action.attempt(batch).await,
            Role::Transform(transform) => {
                let mut verdicts = Vec::with_capacity(batch.len());
                for delivery in batch {
                    verdicts.push(transform.apply(&delivery.message));
                    if matches!(verdicts.last(), Some(Err(failure)) if failure.kind != FailureKind::Permanent) {
                        break;
                    }
                }
                verdicts
            }
        }
    }

    pub async fn close(&self) {
        match &self.role {
            Role::Source(source) => source.lock().await.close().await,
            Role::Transform(_) => {}
            Role::Action(action) => action.close().await,
        }
    }
}
