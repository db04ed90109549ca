//! Finds the node that runs on this machine, and its token.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use url::{Host, Url};

use super::pointer::{Pointer, is_running};
use super::source::Source;
use super::{Error, Result};
use crate::api::stored_token;
use crate::node::Endpoints;
use crate::settings::{Override, Secret, Settings};

pub struct LocalNode {
    /// None if its API is switched off.
    pub url: Option<Url>,
    pub data: PathBuf,
    pid: u32,
    /// The `apiToken` of the settings that led to it.
    token: Option<Secret>,
}

impl LocalNode {
    /// The node that `run` would collide with here. Failing that, and unless a data folder was
    /// chosen, every node that this user runs.
    pub fn candidates(source: &Source, overrides: &[Override]) -> Result<(Vec<Self>, PathBuf)> {
        let settings = source.load(overrides)?;
        let folder = settings.data_directory;
        let nodes = match Self::at(&folder)? {
            Some(node) => vec![Self { token: settings.api_token, ..node }],
            None if source.data.is_some() || source.config.is_some() => Vec::new(),
            None if folder != Settings::default().data_directory => Vec::new(),
            None => {
                let live = |pointer: Pointer| Self::at(&pointer.data).ok()?.filter(|node| node.pid == pointer.pid);
                Pointer::all().filter_map(live).collect()
            }
        };
        Ok((nodes, folder))
    }

    pub fn find(source: &Source, overrides: &[Override]) -> Result<Self> {
        let (mut nodes, folder) = Self::candidates(source, overrides)?;
        if nodes.len() > 1 {
            return Err(Error::SeveralNodes(nodes.iter().map(|node| node.data.display().to_string()).collect()));
        }
        nodes.pop().ok_or(Error::NoNode(folder))
    }

    /// A killed node leaves its file behind, and anyone may have taken its port since.
    fn at(data: &Path) -> Result<Option<Self>> {
        let path = data.join(Endpoints::FILE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::cannot(format_args!("read {}", path.display())))?,
        };
        let endpoints = serde_json::from_slice::<Endpoints>(&text).ok().filter(|it| is_running(it.pid));
        Ok(endpoints.map(|it| Self {
            url: it.addresses.api.and_then(reachable),
            data: data.into(),
            pid: it.pid,
            token: None,
        }))
    }

    pub fn token(self) -> Result<Secret> {
        let configured = || {
            let file = Pointer::all().find(|pointer| pointer.pid == self.pid)?.config?;
            Settings::load(Some(&file), &[]).ok()?.api_token
        };
        match self.token.or_else(configured) {
            Some(token) => Ok(token),
            None => stored_token(&self.data)?.ok_or(Error::NoToken),
        }
    }
}

/// A listener on every address is reached through loopback.
fn reachable(url: String) -> Option<Url> {
    let mut url = Url::parse(&url).ok()?;
    match url.host()? {
        Host::Ipv4(Ipv4Addr::UNSPECIFIED) => url.set_ip_host(Ipv4Addr::LOCALHOST.into()).ok()?,
        Host::Ipv6(Ipv6Addr::UNSPECIFIED) => url.set_ip_host(Ipv6Addr::LOCALHOST.into()).ok()?,
        _ => {}
    }
    Some(url)
}
