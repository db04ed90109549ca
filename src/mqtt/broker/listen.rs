//! The listeners, and each connection's way through TLS and WebSocket to MQTT.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use super::admission::{Caller, Greeting, Standing};
use super::connection::Connection;
use super::hub::Phase;
use super::{Broker, BrokerError, websocket};
use crate::settings::{Endpoint, tls};

/// The time from accepting a connection to having its CONNECT.
const GREETING: Duration = Duration::from_secs(10);
/// This many connections beyond the limit are told why they are refused. Any more are just closed.
const SURPLUS: usize = 64;
const BACKLOG: u32 = 4096;
/// The kernel reports room only once a third of this is free. With the megabytes that it would
/// choose itself, a slow subscriber could not be told from a stalled one.
const SEND_BUFFER: u32 = 256 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}
pub type Stream = Box<dyn Transport>;

/// A listener that is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listening {
    pub endpoint: Endpoint,
    pub address: SocketAddr,
    pub tls: bool,
}

impl Listening {
    /// As a client would write it: `mqtt://127.0.0.1:1883`.
    pub fn url(&self) -> String {
        let scheme = if self.endpoint == Endpoint::MqttWebSocket { "ws" } else { "mqtt" };
        format!("{scheme}{}://{}", if self.tls { "s" } else { "" }, self.address)
    }
}

/// What one listener asks of its clients.
struct Door {
    tls: Option<TlsAcceptor>,
    websocket: bool,
    needs_password: bool,
}

/// One of the open connections, counted from accept to close.
struct Counted(Broker);

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.0.connections.fetch_sub(1, Relaxed) == 1 {
            self.0.0.all_gone.notify_waiters();
        }
    }
}

impl Broker {
    /// Opens the listeners, and runs them and every connection on the calling thread's runtime.
    pub async fn listen(&self) -> Result<Vec<Listening>, BrokerError> {
        let (mut doors, mut opened) = (Vec::new(), Vec::new());
        for endpoint in [Endpoint::Mqtt, Endpoint::MqttTls, Endpoint::MqttWebSocket] {
            let Some(terms) = self.0.settings.listener(endpoint)? else { continue };
            let tls = terms.tls.as_ref().map(tls::server_config).transpose()?.map(|it| TlsAcceptor::from(Arc::new(it)));
            let failed = |source| BrokerError::Bind { address: terms.address, key: endpoint.key(), source };
            let listener = bind(terms.address).map_err(failed)?;
            opened.push(Listening { endpoint, address: listener.local_addr().map_err(failed)?, tls: tls.is_some() });
            let websocket = endpoint == Endpoint::MqttWebSocket;
            doors.push((listener, Door { tls, websocket, needs_password: terms.needs_password }));
        }
        for (listener, door) in doors {
            let broker = self.clone();
            tokio::spawn(async move { broker.until_stopped(broker.accept(listener, Arc::new(door))).await });
        }
        tokio::spawn(self.clone().keep_time());
        Ok(opened)
    }

    async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut accepting = self.0.accepting.subscribe();
        tokio::select! {
            done = work => Some(done),
            _ = accepting.wait_for(|accepting| !accepting) => None,
        }
    }

    async fn accept(&self, listener: TcpListener, door: Arc<Door>) {
        let (most, mut failing) = (self.0.settings.limits.max_connections, false);
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        log::error!("Cannot accept an MQTT connection: {error}");
                    }
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            failing = false;
            let others = self.0.connections.fetch_add(1, Relaxed);
            let (counted, door) = (Counted(self.clone()), door.clone());
            if others < most.saturating_add(SURPLUS) {
                tokio::spawn(async move {
                    // Boxed, so that an idle connection does not keep the room that its handshakes took.
                    let connection = Box::pin(counted.0.open_connection(socket, address, door, others >= most)).await;
                    if let Some(mut connection) = connection {
                        connection.run().await;
                    }
                    drop(counted);
                });
            }
        }
    }

    async fn open_connection(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        door: Arc<Door>,
        is_surplus: bool,
    ) -> Option<Box<Connection>> {
        let greeted = self.until_stopped(timeout(GREETING, self.greet(socket, address, &door, is_surplus))).await?;
        match greeted.unwrap_or_else(|_| Err(io::Error::other(format!("it sent no CONNECT within {GREETING:?}")))) {
            Ok((caller, greeting)) => return self.admit(caller, greeting).await.map(Box::new),
            // Port probes and health checks end like this.
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {}
            Err(error) => log::warn!("Closed the MQTT connection from {address}: {error}"),
        }
        None
    }

    async fn greet(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        door: &Door,
        is_surplus: bool,
    ) -> io::Result<(Caller, Greeting)> {
        socket.set_nodelay(true)?;
        let (mut stream, certified): (Stream, _) = match &door.tls {
            Some(tls) => {
                let stream = tls.accept(socket).await?;
                let name = stream.get_ref().1.peer_certificates().and_then(|chain| common_name(chain.first()?));
                (Box::new(stream), name)
            }
            None => (Box::new(socket), None),
        };
        if door.websocket {
            stream = Box::new(Box::pin(websocket::accept(stream, &self.0.settings)).await?);
        }
        let standing = Standing { certified, needs_password: door.needs_password, is_surplus };
        let mut caller = Caller { stream, address, standing };
        let greeting = caller.greeting().await?;
        Ok((caller, greeting))
    }

    /// Publishes delayed wills and ends expired sessions.
    async fn keep_time(self) {
        loop {
            let (next, changed) = {
                let mut hub = self.lock();
                if hub.phase >= Phase::Closing {
                    return;
                }
                hub.run_timers();
                (hub.timers.first().map(|(due, _)| *due), hub.timers_changed.clone())
            };
            match next {
                Some(due) => drop(timeout(self.0.clock.until(due), changed.notified()).await),
                None => changed.notified().await,
            }
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    // Finds the dead among clients that ask for no keep-alive.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
}
