//! Starts an actix-web server on the node's terms: TLS, timeouts and a limit on connections.

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix_web::body::MessageBody;
use actix_web::dev::{ServerHandle, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderValue, RETRY_AFTER};
use actix_web::{App, Error, HttpRequest, HttpServer};

use super::Problem;
use super::fields::LastFields;
use super::guard::KnownHost;
use crate::settings::{Endpoint, Limits, Listener, TlsError, Unguarded, tls};

/// Connections accepted past the limit, so that they can be told of it instead of left hanging.
const REFUSABLE: usize = 256;
const BACKLOG: u32 = 4096;
/// How long a stop waits for the last responses to be written.
const FAREWELL_SECONDS: u64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {address}: {source}. Stop what is using it, or change {key}")]
    Bind { key: &'static str, address: SocketAddr, source: io::Error },
    #[error("cannot serve TLS on {key}: {source}")]
    Tls { key: &'static str, source: Box<TlsError> },
    #[error(transparent)]
    Unguarded(#[from] Unguarded),
}

/// A server that is accepting connections.
pub struct Server {
    /// As bound, so never with port 0.
    pub address: SocketAddr,
    pub is_tls: bool,
    pub(super) open: Arc<AtomicUsize>,
    handle: ServerHandle,
}

impl Server {
    /// Serves `app` on up to `workers` threads of its own. Call it within an actix system. The app
    /// must put each request to [`within_connection_limit`].
    pub fn start<T, B>(
        endpoint: Endpoint,
        terms: &Listener,
        limits: &Limits,
        workers: NonZero<usize>,
        app: impl Fn() -> App<T> + Send + Clone + 'static,
    ) -> Result<Self, ListenError>
    where
        T: ServiceFactory<ServiceRequest, Config = (), Response = ServiceResponse<B>, Error = Error, InitError = ()>
            + 'static,
        B: MessageBody + 'static,
    {
        let (key, address) = (endpoint.key(), terms.address);
        let (idle, limit, open) = (limits.http_idle_timeout.0, limits.max_connections, Arc::default());
        let seats = Arc::clone(&open);
        let server = HttpServer::new(app)
            .workers(workers.get())
            .disable_signals()
            .shutdown_timeout(FAREWELL_SECONDS)
            .backlog(BACKLOG)
            .max_connections(limit.saturating_add(REFUSABLE))
            .keep_alive(idle)
            .client_request_timeout(idle)
            // Otherwise a client that has hung up looks like one that waits.
            .h1_allow_half_closed(false)
            .on_connect(move |_, connection| {
                connection.insert(Seat::take(&seats, limit));
                connection.insert(LastFields::default());
                connection.insert(KnownHost::default());
            });
        let bound = match &terms.tls {
            Some(files) => {
                let config =
                    tls::server_config(files).map_err(|error| ListenError::Tls { key, source: error.into() })?;
                server.tls_handshake_timeout(idle).bind_rustls_0_23(address, config)
            }
            None => server.bind(address),
        };
        let server = bound.map_err(|source| ListenError::Bind { key, address, source })?;
        let address = server.addrs()[0];
        let running = server.run();
        let handle = running.handle();
        actix_rt::spawn(async move {
            if let Err(error) = running.await {
                log::error!("the server on {address} has stopped: {error}");
            }
        });
        Ok(Self { address, is_tls: terms.tls.is_some(), open, handle })
    }

    /// Accepts no more connections, and lets the requests in hand be answered.
    pub async fn stop(self) {
        self.handle.stop(true).await;
    }
}

/// Refuses a request on a connection that was opened past `limits.maxConnections`.
pub fn within_connection_limit(request: &HttpRequest) -> Result<(), Problem> {
    let Some(Seat::Refused { limit }) = request.conn_data() else { return Ok(()) };
    let detail = format!("limits.maxConnections ({limit}) are open: close some, or raise the limit");
    Err(unavailable("too-many-connections", detail).closing())
}

/// A 503 that asks the client to try again.
pub(super) fn unavailable(code: &'static str, detail: impl ToString) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).with_header(RETRY_AFTER, HeaderValue::from_static("1"))
}

/// Lives as long as its connection.
enum Seat {
    Taken { open: Arc<AtomicUsize> },
    Refused { limit: usize },
}

impl Seat {
    fn take(open: &Arc<AtomicUsize>, limit: usize) -> Self {
        match open.try_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)) {
            Ok(_) => Self::Taken { open: open.clone() },
            Err(_) => Self::Refused { limit },
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Self::Taken { open } = self {
            open.fetch_sub(1, Relaxed);
        }
    }
}
