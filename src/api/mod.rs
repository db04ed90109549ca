//! The control API: HTTP in front of the runtime, the log and the broker.
//!
//! - A route is declared once, in `routes`. Its handler's signature gives what it reads, what it
//!   refuses and its part of the OpenAPI document.
//! - Every refusal is an RFC 9457 problem with a stable `code`.
//! - Input that a route does not know is refused, so a slip never widens a restore or a delete.
//! - A change that has begun is finished, even if its client hangs up.

mod body;
mod codes;
mod dispatch;
mod openapi;
mod paging;
mod route;
mod routes;
mod tokens;

use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use actix_web::App;
use actix_web::dev::fn_service;
use parking_lot::Mutex;

pub use body::largest_body;
pub use codes::Code;
pub use paging::LARGEST_PAGE;
pub use routes::node::{Addresses, NodeView};
pub use tokens::{TokenError, stored_token};

use crate::ingest::{ListenError, Server};
use crate::logs::Logs;
use crate::mqtt::Broker;
use crate::runtime::Runtime;
use crate::settings::{Endpoint, Settings};
use dispatch::Dispatcher;
use tokens::Tokens;

/// A handle on the API. Clones share it.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    logs: Logs,
    tokens: Tokens,
    started: Instant,
    ready: AtomicBool,
    addresses: Mutex<Addresses>,
}

impl Api {
    /// With no `apiToken`, this reads the token in the data folder, or writes one there.
    pub fn new(runtime: Runtime, logs: Logs) -> Result<Self, TokenError> {
        let tokens = Tokens::load(&runtime.parts().services.settings)?;
        let (ready, addresses) = Default::default();
        Ok(Self(Arc::new(Shared { runtime, logs, tokens, started: Instant::now(), ready, addresses })))
    }

    /// Opens `apiAddress`, unless the API is switched off. Call it within an actix system.
    pub fn listen(&self) -> Result<Option<Server>, ListenError> {
        let Some(terms) = self.settings().listener(Endpoint::Api)? else { return Ok(None) };
        let (api, listener) = (self.clone(), terms.clone());
        let app = move || {
            let dispatcher = Rc::new(Dispatcher { api: api.clone(), terms: listener.clone(), routes: routes::all() });
            App::new().default_service(fn_service(move |request| {
                let dispatcher = dispatcher.clone();
                async move { Ok(dispatcher.serve(request).await) }
            }))
        };
        Server::start(Endpoint::Api, &terms, &self.settings().limits, NonZero::<usize>::MIN, app).map(Some)
    }

    /// Whether `/health` answers 200.
    pub fn set_ready(&self, ready: bool) {
        self.0.ready.store(ready, Relaxed);
    }

    /// The listeners as they were bound, for `/api/node`.
    pub fn set_addresses(&self, addresses: Addresses) {
        *self.0.addresses.lock() = addresses;
    }

    fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    fn broker(&self) -> &Broker {
        &self.runtime().parts().services.broker
    }

    fn settings(&self) -> &Settings {
        &self.runtime().parts().services.settings
    }
}
