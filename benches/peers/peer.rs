//! The other servers: fetching them, and starting them on loopback.

use std::net::{SocketAddr, TcpStream};
use std::path::{self, Path};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::load::Route;
use crate::ports::{free_address, free_port};
use crate::server::Server;
use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Mosquitto {
        no_delay: bool,
    },
    /// With Mosquitto as its broker.
    NodeRed(NodeRed),
    /// With a quorum queue.
    RabbitMq,
    Rumqttd,
    /// Its MQTT listener.
    Nats,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct NodeRed {
    pub qos: u8,
    /// Passes messages on without yielding to the event loop at each wire.
    pub sync_delivery: bool,
    /// Patches Nagle's algorithm off, which no setting does.
    pub no_delay: bool,
    pub broker_no_delay: bool,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mosquitto { .. } => "Mosquitto",
            Self::NodeRed(_) => "Node-RED",
            Self::RabbitMq => "RabbitMQ",
            Self::Rumqttd => "rumqttd",
            Self::Nats => "NATS",
        }
    }

    /// Its name, and its version if it could be had.
    pub fn label(self, options: &Options) -> String {
        let version = fs::read_to_string(options.peers.join(self.version_file())).unwrap_or_default();
        format!("{} {}", self.name(), version.trim())
    }

    pub fn setting(self) -> Vec<String> {
        let switches: &[_] = match self {
            Self::Mosquitto { no_delay } => &[(no_delay, "set_tcp_nodelay")],
            Self::NodeRed(it) => &[(it.broker_no_delay, "set_tcp_nodelay"), (it.sync_delivery, "runtimeSyncDelivery")],
            _ => &[],
        };
        switches.iter().filter(|(on, _)| *on).map(|&(_, name)| name.to_owned()).collect()
    }

    fn version_file(self) -> String {
        format!("{}.version", self.name())
    }

    /// Gives the PATH on which its programs are found.
    pub fn fetch(self, options: &Options) -> Result<String> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/get-peer");
        let output = Command::new(script).arg(&options.peers).arg(self.name()).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(format!("{} cannot be had here, for the reason above", self.name()).into());
        }
        fs::write(options.peers.join(self.version_file()), output.stdout)?;
        Ok(format!("{}/bin:{}:/usr/sbin", path::absolute(&options.peers)?.display(), env::var("PATH")?))
    }

    pub fn start(self, options: &Options) -> Result<Server> {
        let mut server = Server::new(match self {
            Self::NodeRed(_) => Route::Shaped,
            Self::RabbitMq => Route::Lasting,
            _ => Route::Direct,
        })?;
        self.launch(&mut server, options)?;
        Ok(server)
    }

    fn launch(self, server: &mut Server, options: &Options) -> Result<()> {
        let path = self.fetch(options)?;
        let program = |name: &str| {
            let mut command = Command::new(name);
            command.env("PATH", &path);
            command
        };
        let port = server.target.mqtt.port().to_string();
        let configure = |server: &Server, name, text: &str| server.write(name, &text.replace("@MQTT_PORT@", &port));
        let listens = |server: &Server| is_open(server.target.mqtt);
        match self {
            Self::Mosquitto { no_delay } => {
                let text = include_str!("config/mosquitto.conf").replace("@NO_DELAY@", &no_delay.to_string());
                configure(server, "mosquitto.conf", &text)?;
                server.launch(program("mosquitto").args(["-c", "mosquitto.conf"]), listens)
            }
            Self::Rumqttd => {
                configure(server, "rumqttd.toml", include_str!("config/rumqttd.toml"))?;
                server.launch(program("rumqttd").args(["-q", "-c", "rumqttd.toml"]), listens)
            }
            Self::Nats => {
                configure(server, "nats.conf", include_str!("config/nats.conf"))?;
                server.launch(program("nats-server").args(["-c", "nats.conf"]), listens)
            }
            Self::NodeRed(NodeRed { qos, sync_delivery, no_delay, broker_no_delay }) => {
                Self::Mosquitto { no_delay: broker_no_delay }.launch(server, options)?;
                let flows = include_str!("config/node-red-flows.json").replace("@QOS@", &qos.to_string());
                configure(server, "flows.json", &flows)?;
                server.write("settings.cjs", include_str!("config/node-red-settings.js"))?;
                let mut command = program("node-red");
                command.args(["--no-telemetry", "--userDir"]).arg(server.path(""));
                command.arg("--settings").arg(server.path("settings.cjs")).arg("flows.json");
                command.env("HTTP_PORT", server.target.http.port().to_string());
                command.env("SYNC_DELIVERY", sync_delivery.to_string()).env("NO_DELAY", no_delay.to_string());
                server.launch(&mut command, |server| server.log().contains("Connected to broker"))
            }
            Self::RabbitMq => {
                // Left to itself, Erlang starts a port mapper that listens everywhere and outlives it.
                let mapper = free_address();
                let erlang =
                    [("ERL_EPMD_ADDRESS", mapper.ip().to_string()), ("ERL_EPMD_PORT", mapper.port().to_string())];
                server.launch(program("epmd").envs(erlang.clone()), |_| is_open(mapper))?;
                configure(server, "rabbitmq.conf", include_str!("config/rabbitmq.conf"))?;
                server.write("plugins", "[rabbitmq_mqtt].\n")?;
                let mut command = program("rabbitmq-server");
                command.envs(erlang).env("RABBITMQ_NODENAME", "peer@localhost");
                command.env("RABBITMQ_DIST_PORT", free_port().to_string());
                command.env("RABBITMQ_CONFIG_FILE", server.path("rabbitmq.conf"));
                command.env("RABBITMQ_ENABLED_PLUGINS_FILE", server.path("plugins"));
                command.env("RABBITMQ_MNESIA_BASE", server.path("data")).env("RABBITMQ_LOG_BASE", server.path("logs"));
                server.launch(&mut command, |server| server.log().contains("completed with") && listens(server))
            }
        }
    }
}

fn is_open(address: SocketAddr) -> bool {
    TcpStream::connect(address).is_ok()
}
