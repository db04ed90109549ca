//! Wires a node together, and starts and stops it in order.
//!
//! - Every flow has its routes and subscriptions before a listener opens, so nothing arrives into a void.
//! - The lease ends after the flows have drained, so no other node begins what is still running here.
//! - Flows drain while connections are still open, so the last acknowledgements can leave.

mod endpoints;
mod flow_files;
mod membership;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use actix::{Arbiter, System};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

pub use endpoints::Endpoints;

use crate::api::Api;
use crate::backbone::Backbone;
use crate::cluster::Cluster;
use crate::event::Events;
use crate::ingest::{Ingest, ListenError};
use crate::logs::{self, Logs};
use crate::module::Services;
use crate::mqtt::{Broker, BrokerError};
use crate::runtime::{Parts, Runtime, RuntimeError};
use crate::settings::Settings;
use crate::store::{Store, StoreError};
use crate::{flow, message, modules};
use flow_files::FlowFiles;

pub struct Options {
    /// Flow files, and folders of them.
    pub paths: Vec<PathBuf>,
    pub watch: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Api(#[from] crate::api::TokenError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    File(#[from] flow::FileError),
    #[error("no flow could be deployed, and none is stored: mend the faults above")]
    NothingToRun,
    #[error(
        "this data folder belongs to a cluster: start with --cluster, or delete {0} to run alone and own every claim"
    )]
    LeftCluster(PathBuf),
    #[error("cannot watch the flow files: {0}")]
    Watch(#[from] notify::Error),
    #[error("cannot start the node: {0}")]
    System(#[from] io::Error),
}

/// Runs a node until SIGTERM or SIGINT.
pub fn run(settings: Settings, options: Options) -> Result<(), NodeError> {
    message::set_max_nesting(settings.limits.max_nesting);
    // The usual soft limit of 1,024 files is far below limits.maxConnections.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let logs = logs::start(&settings, &settings.data_directory);
    let result = Store::open(&settings.data_directory, settings.persistence_settings.max_disk_usage.map(|size| size.0))
        .map_err(NodeError::from)
        .and_then(|store| {
            let served = System::new().block_on(serve(Arc::new(settings), options, store.clone(), logs.clone()));
            served.and(store.close().map_err(NodeError::from))
        });
    logs.flush();
    result
}

async fn serve(settings: Arc<Settings>, options: Options, store: Store, logs: Logs) -> Result<(), NodeError> {
    let mut stop = StopSignals::new()?;
    membership::check(&settings)?;
    if store.crashed() {
        log::warn!("The node was not stopped cleanly. Whatever it had acknowledged is in its queues");
    }
    let (ingest, broker, events) = (Ingest::new(&settings), Broker::open(&settings, store.clone())?, Events::default());
    let cluster = Cluster::new(settings.clone(), Backbone::open(&settings, &store));
    let services =
        Arc::new(Services { settings, ingest: ingest.clone(), broker: broker.clone(), cluster: cluster.clone() });
    let runtime = Runtime::load(Parts { store: store.clone(), services, catalog: modules::CATALOG, events }).await?;

    let mut files = FlowFiles::new(options.paths, options.watch)?;
    if !files.deploy_changed(&runtime).await && runtime.flows().is_empty() && !options.watch {
        return Err(NodeError::NothingToRun);
    }

    let api = Api::new(runtime.clone(), logs)?;
    let (api_server, http_server) = (api.listen()?, ingest.listen()?);
    let mqtt = on_its_own_thread(broker.clone(), async |broker| broker.listen().await).await?;
    let endpoints = Endpoints::new(api_server.as_ref(), http_server.as_ref(), &mqtt);
    api.set_addresses(endpoints.addresses.clone());

    let running = async {
        cluster.start();
        runtime.begin().await?;
        api.set_ready(true);
        endpoints.publish(store.folder(), &runtime.flows());
        tokio::join!(files.follow(&runtime), runtime.follow_cluster());
        Ok(())
    };
    let result = tokio::select! { result = running => result, () = stop.next() => Ok(()) };

    log::info!("Stopping");
    api.set_ready(false);
    broker.stop_accepting();
    tokio::select! {
        () = async { runtime.end().await.ok(); cluster.leave().await } => {}
        () = stop.next() => log::warn!("Stopping without a drain: what is unfinished stays with its source or on disk"),
    }
    let servers = [api_server, http_server].into_iter().flatten().map(|server| server.stop());
    tokio::join!(broker.close(), futures_util::future::join_all(servers));
    Endpoints::withdraw(store.folder());
    result
}

async fn on_its_own_thread<T: Send + 'static, R: Send + 'static>(
    subject: T,
    work: impl AsyncFnOnce(T) -> R + Send + 'static,
) -> R {
    let (done, result) = oneshot::channel();
    Arbiter::new().spawn_fn(move || drop(actix::spawn(async move { drop(done.send(work(subject).await)) })));
    result.await.expect("a fresh arbiter runs what it is given")
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}
