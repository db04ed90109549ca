//! The thread that connects, creates the bucket and keeps the node's health true.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use async_nats::{Client, ClientError, ConnectErrorKind, ConnectOptions, Event, ServerError};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::kv::{self, Tombstone};
use super::link::{DEADLINE, PAUSE, Shared};
use super::sync_check;
use crate::backbone::BackboneError;
use crate::backbone::bus::BACKLOG;
use crate::settings::{Access, ClusterSettings, Settings, tls};

const REFUSED: &str =
    "NATS refused the credentials: check cluster.user and cluster.password, cluster.token or cluster.credentialsFile";

/// The thread ends when every sender of `tombstones` is gone.
pub(super) fn spawn(settings: Settings, shared: Arc<Shared>, tombstones: mpsc::UnboundedReceiver<Tombstone>) {
    let kept = shared.clone();
    let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        thread::Builder::new().name("nats".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = keep(&settings, &kept) => {}
                    () = kv::sweep(&kept, tombstones) => {}
                }
            });
        })
    });
    if let Err(error) = started {
        shared.report(Some(format!("cannot start the thread for NATS: {error}")));
    }
}

async fn keep(settings: &Settings, shared: &Arc<Shared>) {
    let client = loop {
        match connect(settings, shared).await {
            Ok(client) => break shared.client.get_or_init(|| client),
            Err(reason) => shared.report(Some(reason)),
        }
        sleep(PAUSE * 2).await;
    };
    loop {
        if shared.connected().is_ok() {
            let fault = prepare(&settings.cluster, shared, client).await.err();
            let healthy = fault.is_none();
            if shared.connected().is_ok() {
                shared.report(fault);
            }
            if healthy {
                let durability = sync_check::durability(settings).await;
                shared.health.send_if_modified(|it| std::mem::replace(&mut it.durability, durability) != durability);
                shared.doubt.notified().await;
            }
        }
        sleep(PAUSE).await;
    }
}

async fn connect(settings: &Settings, shared: &Arc<Shared>) -> Result<Client, String> {
    let servers: Vec<_> = settings.cluster.servers().collect();
    let heard = Arc::downgrade(shared);
    let options = options(settings)?.event_callback(move |event| {
        if let Some(shared) = heard.upgrade().filter(|shared| shared.client.get().is_some()) {
            hear(&shared, event);
        }
        std::future::ready(())
    });
    let client = options.connect(&servers[..]).await.map_err(|error| match error.kind() {
        ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => REFUSED.into(),
        _ => format!("cannot reach NATS at {}: {error}", servers.join(",")),
    })?;
    check_version(&client).map(|()| client)
}

fn options(settings: &Settings) -> Result<ConnectOptions, String> {
    let (cluster, access) = (&settings.cluster, Access::new(settings, true, Path::new("")));
    let tls = tls::client_config(&cluster.tls.clone().unwrap_or_default(), &access);
    let mut options = ConnectOptions::new()
        .name(&settings.name)
        .tls_client_config(tls.map_err(|error| format!("cluster.tls: {error}"))?)
        // With the default of a minute, a client stays on a frozen server for several.
        .ping_interval(Duration::from_secs(1))
        .connection_timeout(DEADLINE)
        .reconnect_delay_callback(|attempts| PAUSE * (attempts / 3).min(2) as u32)
        .subscription_capacity(BACKLOG);
    let insists = cluster.tls.is_some() || cluster.servers().any(|server| server.to_lowercase().starts_with("tls:"));
    options = if insists { options.require_tls(true) } else { options.tls_optional() };
    if let (Some(user), Some(password)) = (&cluster.user, &cluster.password) {
        options = options.user_and_password(user.clone(), password.expose().into());
    }
    if let Some(token) = &cluster.token {
        options = options.token(token.expose().into());
    }
    if let Some(path) = &cluster.credentials_file {
        let text = access.read(path).map_err(|error| format!("cluster.credentialsFile: {error}"))?;
        options = options.credentials(&text).map_err(|_| format!("{} is not a NATS .creds file", path.display()))?;
    }
    Ok(options)
}

fn hear(shared: &Shared, event: Event) {
    let lost = shared.connected().is_err();
    match event {
        Event::Disconnected if lost => shared.report(Some("the connection to NATS is lost".into())),
        Event::ServerError(ServerError::AuthorizationViolation) if lost => shared.report(Some(REFUSED.into())),
        Event::ClientError(ClientError::Other(reason)) if lost => {
            let refused = reason == ConnectErrorKind::AuthorizationViolation.to_string();
            shared.report(Some(if refused { REFUSED.into() } else { format!("cannot reach NATS: {reason}") }));
        }
        Event::ServerError(error) => log::warn!("NATS says: {error}"),
        _ => {}
    }
    shared.doubt.notify_one();
}

fn check_version(client: &Client) -> Result<(), String> {
    if client.is_server_compatible(2, 10, 27) {
        return Ok(());
    }
    Err(format!("the NATS server is version {}: upgrade it to 2.10.27 or later", client.server_info().version))
}

async fn prepare(cluster: &ClusterSettings, shared: &Shared, client: &Client) -> Result<(), String> {
    check_version(client)?;
    let server = client.server_info();
    shared.replicas.store(cluster.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 }), Ordering::Relaxed);
    kv::ensure_bucket(shared).await.map_err(|error| match error {
        _ if !server.jetstream => {
            "the NATS server runs without JetStream: add a jetstream section to its settings".into()
        }
        BackboneError::Unavailable(reason) => format!("JetStream is not ready: {reason}"),
        other => other.to_string(),
    })
}
