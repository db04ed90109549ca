//! The HTTP and WebSocket endpoint that sources register with, and what it shares with the API's server.
//!
//! - A 200 or an acknowledgement leaves only after every claim of its messages is settled as done.
//! - A route lasts as long as its flow is deployed. Between two sources, its requests wait.
//! - A request that is refused before it entered the flow never enters it.
//! - `meta` holds no credential.

mod body;
mod content;
mod dispatch;
mod fields;
mod guard;
mod header;
mod inlet;
mod problem;
mod relay;
mod request;
mod route;
mod server;
mod socket;
mod table;
mod ticket;
mod traffic;

use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::available_parallelism;

use actix_web::App;
use actix_web::dev::fn_service;
use parking_lot::RwLock;

pub use self::body::{BodyLimits, close_if_unread, read_body};
use self::dispatch::Dispatcher;
use self::guard::Guard;
pub use self::guard::{allow_origin, bearer_token, check_origin, preflight};
pub use self::header::{HeaderKey, InvalidHeader};
use self::inlet::Inlet;
pub use self::inlet::{Arrivals, Options};
pub use self::problem::Problem;
pub use self::route::{Accepts, InvalidPath, Method, PathPattern, Route};
pub use self::server::{ListenError, Server, within_connection_limit};
pub use self::table::RouteConflict;
use self::table::Table;
pub use self::traffic::HttpStats;
use self::traffic::Traffic;
use crate::message::{FlowId, ModuleId, ModuleKey};
use crate::settings::{Endpoint, Settings};

/// One worker serves more requests than a gateway sees, and each costs memory even when idle.
const MOST_WORKERS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("the HTTP endpoint is switched off: set httpServersEnabled to true")]
    Disabled,
    #[error("{0} has no route on the HTTP endpoint: only a deployed flow can listen there")]
    NotReserved(ModuleId),
}

/// The node's routes. Clones share them.
#[derive(Clone)]
pub struct Ingest(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    table: RwLock<Table>,
    traffic: Arc<Traffic>,
}

impl Ingest {
    pub fn new(settings: &Settings) -> Self {
        Self(Arc::new(Shared {
            settings: Arc::new(settings.clone()),
            table: RwLock::default(),
            traffic: Arc::default(),
        }))
    }

    /// Opens `httpAddress`, unless the endpoint is switched off. Call it within an actix system.
    pub fn listen(&self) -> Result<Option<Server>, ListenError> {
        let settings = &self.0.settings;
        let Some(terms) = settings.listener(Endpoint::Http)? else { return Ok(None) };
        let (ingest, users, listener) = (self.clone(), settings.security.http.passwords(), terms.clone());
        let app = move || {
            let guard = Guard { settings: ingest.0.settings.clone(), terms: listener.clone(), users: users.clone() };
            let dispatcher = Rc::new(Dispatcher { ingest: ingest.clone(), guard });
            App::new().default_service(fn_service(move |request| {
                let dispatcher = dispatcher.clone();
                async move { Ok(dispatcher.serve(request).await) }
            }))
        };
        // Half of the cores are left to the flows and the store.
        let workers = available_parallelism().map_or(1, |cores| MOST_WORKERS.min(cores.get() / 2));
        let workers = NonZero::new(workers).unwrap_or(NonZero::<usize>::MIN);
        let server = Server::start(Endpoint::Http, &terms, &settings.limits, workers, app)?;
        self.0.traffic.connections.get_or_init(|| server.open.clone());
        Ok(Some(server))
    }

    pub fn stats(&self) -> HttpStats {
        self.0.traffic.stats()
    }

    /// Whether `flow` could have these routes in place of its present ones.
    pub fn check(&self, flow: &FlowId, routes: &[(ModuleKey, Route)]) -> Result<(), RouteConflict> {
        self.0.table.read().check(flow, routes)
    }

    /// Replaces the routes of `flow` in one step. A route starts open, and a module that stays keeps
    /// its state and its waiting requests. With no routes, the flow is forgotten.
    pub fn reserve(&self, flow: &FlowId, routes: Vec<(ModuleKey, Route)>) {
        let largest = self.0.settings.limits.max_message_size.as_usize();
        self.0.table.write().replace(flow, routes, || Inlet::new(largest, self.0.traffic.clone()));
    }

    /// A closed route answers 503 to all that has not entered the flow, and ends its WebSockets.
    /// Does nothing for a module that has no route.
    pub fn set_open(&self, id: &ModuleId, open: bool) {
        if let Some(inlet) = self.0.table.read().inlet(id) {
            inlet.set_open(open);
        }
    }

    pub fn attach(&self, id: &ModuleId, options: Options) -> Result<Arrivals, AttachError> {
        if !self.0.settings.http_servers_enabled {
            return Err(AttachError::Disabled);
        }
        let inlet = self.0.table.read().inlet(id).cloned();
        Ok(inlet.ok_or_else(|| AttachError::NotReserved(id.clone()))?.attach(options))
    }
}
