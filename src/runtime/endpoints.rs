//! A flow's places on the HTTP endpoint and in the broker.
//!
//! They are reserved for as long as the flow is deployed, so nothing arrives into a void. An open
//! place makes arrivals wait for its source. A closed one refuses them (HTTP) or stores them (MQTT).

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::RuntimeError;
use super::deployment::{DeployedModule, Deployment};
use super::supervisor::FLUSH;
use crate::flow::{Flow, ModuleSpec};
use crate::ingest::Route;
use crate::message::{FlowId, ModuleKey};
use crate::module::Services;

fn route(spec: &ModuleSpec) -> Option<(ModuleKey, Route)> {
    Some((spec.key.clone(), spec.profile.route.clone()?))
}

pub fn check(services: &Services, flow: &Flow) -> Result<(), RuntimeError> {
    Ok(services.ingest.check(&flow.id, &flow.modules.iter().filter_map(route).collect::<Vec<_>>())?)
}

pub fn reserve(services: &Services, deployment: &Arc<Deployment>) {
    let subscription = |module: DeployedModule| {
        Some((module.id().key.clone(), module.spec().profile.subscription.clone()?, module.queue().clone()))
    };
    services.ingest.reserve(deployment.id(), deployment.modules().filter_map(|module| route(module.spec())).collect());
    services.broker.reserve(deployment.id(), deployment.modules().filter_map(subscription).collect());
}

pub fn release(services: &Services, flow: &FlowId) {
    services.ingest.reserve(flow, Vec::new());
    services.broker.reserve(flow, Vec::new());
}

pub async fn set_open(services: &Services, module: &DeployedModule, open: bool) {
    let profile = &module.spec().profile;
    if profile.route.is_some() {
        services.ingest.set_open(module.id(), open);
    }
    if profile.subscription.is_some() {
        drop(timeout(FLUSH, services.broker.set_open(module.id(), open)).await);
    }
}

pub async fn close_all(services: &Services, deployment: &Arc<Deployment>) {
    let modules: Vec<_> = deployment.modules().collect();
    join_all(modules.iter().map(|module| set_open(services, module, false))).await;
}
