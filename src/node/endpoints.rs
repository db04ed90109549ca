//! Tells people and local commands where the node listens.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::api::Addresses;
use crate::ingest::Server;
use crate::mqtt::Listening;
use crate::runtime::FlowView;
use crate::settings::Endpoint;

/// Flows beyond these are only counted.
const FLOWS_SHOWN: usize = 20;

/// What [`Self::FILE`] in the data folder holds while the node runs. A crash leaves it behind.
#[derive(Serialize, Deserialize)]
pub struct Endpoints {
    pub pid: u32,
    #[serde(flatten)]
    pub addresses: Addresses,
}

impl Endpoints {
    pub const FILE: &str = "endpoints.json";

    pub(super) fn new(api: Option<&Server>, http: Option<&Server>, mqtt: &[Listening]) -> Self {
        let web = |server: &Server| format!("{}://{}", if server.is_tls { "https" } else { "http" }, server.address);
        let broker = |endpoint| mqtt.iter().find(|listening| listening.endpoint == endpoint).map(Listening::url);
        let addresses = Addresses {
            api: api.map(web),
            http: http.map(web),
            mqtt: broker(Endpoint::Mqtt),
            mqtt_tls: broker(Endpoint::MqttTls),
            mqtt_web_socket: broker(Endpoint::MqttWebSocket),
        };
        Self { pid: std::process::id(), addresses }
    }

    /// A node on a full disk must still run, so a failure to write the file is only a warning.
    pub(super) fn publish(&self, folder: &Path, flows: &[FlowView]) {
        let (draft, json) =
            (folder.join(".endpoints.json"), serde_json::to_vec(self).expect("addresses have a JSON form"));
        if let Err(error) = fs::write(&draft, json).and_then(|()| fs::rename(&draft, folder.join(Self::FILE))) {
            log::warn!("Commands need --url to find this node, because {} cannot be written: {error}", Self::FILE);
        }
        drop(self.print(folder, flows, &mut io::stdout().lock()));
    }

    pub(super) fn withdraw(folder: &Path) {
        drop(fs::remove_file(folder.join(Self::FILE)));
    }

    fn print(&self, folder: &Path, flows: &[FlowView], out: &mut impl Write) -> io::Result<()> {
        let Addresses { api, http, mqtt, mqtt_tls, mqtt_web_socket } = &self.addresses;
        writeln!(out, "Millrace {} is running", env!("CARGO_PKG_VERSION"))?;
        writeln!(out, "  Data  {}", std::path::absolute(folder)?.display())?;
        for (label, url) in
            [("HTTP", http), ("MQTT", mqtt), ("MQTT", mqtt_tls), ("MQTT", mqtt_web_socket), ("API", api)]
        {
            url.iter().try_for_each(|url| writeln!(out, "  {label:4}  {url}"))?;
        }
        for flow in flows.iter().take(FLOWS_SHOWN) {
            let state = if flow.running { "running" } else { "stopped" };
            writeln!(out, "  Flow  {} (version {}, {state}, {:?})", flow.id, flow.version, flow.health.status)?;
        }
        match flows.len() {
            0 => writeln!(out, "  No flows yet: add one with `millrace deploy FILE`"),
            1..=FLOWS_SHOWN => Ok(()),
            count => writeln!(out, "  and {} more flows", count - FLOWS_SHOWN),
        }
    }
}
