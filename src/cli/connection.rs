//! The options of every client command, and the node that they lead to.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use reqwest::redirect::Policy;
use url::{Host, Url};

use super::client::Client;
use super::local::LocalNode;
use super::source::Source;
use super::{Error, Result};
use crate::settings::{Access, ClientTls, Override, Secret, Settings, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Connection {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub source: Source,
    /// The API of another node, such as https://gateway:9191
    #[arg(long, global = true, env = "MILLRACE_URL", value_parser = api_url)]
    url: Option<Url>,
    /// The API token. Other users can see arguments, so prefer the variable
    #[arg(long, global = true, env = "MILLRACE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The certificate authorities to trust, in place of the system's (PEM)
    #[arg(long, global = true, env = "MILLRACE_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, for an API that asks for one (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Connection {
    pub fn open(&self, overrides: &[Override]) -> Result<Client> {
        let given = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()).map(Secret::new);
        let (url, token) = match (&self.url, given) {
            (Some(url), Some(token)) => (url.clone(), token),
            (Some(url), None) => {
                let (nodes, _) = LocalNode::candidates(&self.source, overrides)?;
                let same = nodes.into_iter().find(|node| node.url.as_ref() == Some(url));
                (url.clone(), same.ok_or(Error::NoToken)?.token()?)
            }
            (None, given) => {
                let node = LocalNode::find(&self.source, overrides)?;
                let url = node.url.clone().ok_or_else(|| Error::ApiOff(node.data.clone()))?;
                (url, given.map_or_else(|| node.token(), Ok)?)
            }
        };
        let files = ClientTls { ca: self.ca.clone(), certificate: self.certificate.clone(), key: self.key.clone() };
        let tls = tls::client_config(&files, &Access::new(&Settings::default(), true, Path::new("")))?;
        let http = reqwest::Client::builder().tls_backend_preconfigured(tls).connect_timeout(CONNECT_TIMEOUT);
        let http = if self.url.is_none() || is_loopback(&url) { http.no_proxy() } else { http };
        let http = http.redirect(Policy::none()).build().map_err(|error| Error::unreachable(&url, &error))?;
        Ok(Client { http, url, token, json: self.json })
    }
}

fn api_url(text: &str) -> std::result::Result<Url, &'static str> {
    let usable =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none();
    Url::parse(text).ok().filter(usable).ok_or("write it like http://gateway:9191 or https://gateway:9191")
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}
