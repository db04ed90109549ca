//! Connections: their pool, TLS and proxies.

use std::cell::RefCell;
use std::env;
use std::time::Duration;

use foldhash::HashMap;
use reqwest::{Client, NoProxy, Proxy, redirect};

use crate::module::Failure;
use crate::settings::{Access, ClientTls, conceal, tls};

/// Modules with no `tls` of their own share a client, and so its connections.
pub(super) fn client(own: Option<&ClientTls>, timeout: Duration, access: &Access) -> Result<Client, Failure> {
    // By timeout, because reqwest fixes the time allowed for connecting in the client.
    thread_local!(static SHARED: RefCell<HashMap<Duration, Client>> = RefCell::default());
    if let Some(tls) = own {
        return build(tls, timeout, access);
    }
    SHARED.with_borrow_mut(|shared| match shared.get(&timeout) {
        Some(client) => Ok(client.clone()),
        None => Ok(shared.entry(timeout).or_insert(build(&ClientTls::default(), timeout, access)?).clone()),
    })
}

fn build(tls: &ClientTls, timeout: Duration, access: &Access) -> Result<Client, Failure> {
    // A dead link must show as one before the request's own time is up, or it would spend a retry.
    let link_timeout = timeout * 9 / 10;
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls::client_config(tls, access).map_err(Failure::permanent)?)
        .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(link_timeout)
        .no_proxy();
    #[cfg(target_os = "linux")]
    {
        builder = builder.tcp_user_timeout(link_timeout);
    }
    // reqwest would read these itself, but goes round a proxy whose address it cannot parse.
    let kinds: [(_, fn(String) -> _); 3] =
        [("HTTP_PROXY", Proxy::http), ("HTTPS_PROXY", Proxy::https), ("ALL_PROXY", Proxy::all)];
    for (name, kind) in kinds {
        let Some(address) = variable(name) else { continue };
        if let Some((user, _)) = address.rsplit_once('@') {
            conceal(user.rsplit(['/', ':']).next().unwrap_or(user));
        }
        let is_http = address.split_once("://").is_none_or(|(scheme, _)| scheme.to_lowercase().starts_with("http"));
        let proxy = kind(address).ok().filter(|_| is_http).ok_or_else(|| {
            let advice = "write http://host:port or http://user:password@host:port, with the password percent-encoded";
            Failure::permanent(format_args!("{name} is not the address of an HTTP proxy: {advice}"))
        })?;
        builder = builder.proxy(proxy.no_proxy(variable("NO_PROXY").and_then(|list| NoProxy::from_string(&list))));
    }
    builder.build().map_err(|error| Failure::permanent(format_args!("cannot set up HTTP: {}", root_cause(error))))
}

fn variable(name: &str) -> Option<String> {
    let set = |name| env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    set(name.to_owned()).or_else(|| set(name.to_lowercase()))
}

/// The outer errors say only that a request failed, and to which URL.
pub(super) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
