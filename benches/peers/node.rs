//! Millrace as the benchmark runs it: the default settings, and the flow of each work.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, path};

use serde_json::Value;
use url::Url;

use crate::load::{Crowd, Route};
use crate::ports::free_address;
use crate::server::{Server, wait_until};
use crate::{Options, Result};

const ENDPOINTS: &str = "data/endpoints.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    /// The broker alone.
    None,
    /// MQTT in, filter, map, MQTT out.
    Shape { qos: u8, persistent: bool },
    /// MQTT in, MQTT out.
    Queue,
    /// HTTP in, filter, map, MQTT out.
    Ingest,
    /// MQTT in, to a destination that is down.
    Stranded,
    /// So many flows like `Shape`, each on topics of its own.
    Many(usize),
}

impl Flow {
    /// The `modules` of each flow file. The last module is `out`.
    fn files(self) -> Vec<String> {
        let mqtt_in = |topic: &str, qos| format!("  readings: {{ type: mqtt-in, topic: {topic}, qos: {qos} }}\n");
        let shape = "  plausible: { type: filter, from: readings, when: data.temp_c > -1000 }
  shape:
    type: map
    from: plausible
    set:
      data.temp_f: data.temp_c * 1.8 + 32
      data.device_id: data.device
    remove: [data.device]\n";
        let mqtt_out = |from: &str, topic: &str, qos, persistent| {
            format!("  out: {{ type: mqtt-out, from: {from}, topic: {topic}, qos: {qos}, persistent: {persistent} }}\n")
        };
        let shaped = |from: &str, to: &str, qos, keep| mqtt_in(from, qos) + shape + &mqtt_out("shape", to, qos, keep);
        match self {
            Self::None => Vec::new(),
            Self::Shape { qos, persistent } => vec![shaped("in", "out", qos, persistent)],
            Self::Queue => vec![mqtt_in("in", 1) + &mqtt_out("readings", "out", 1, true)],
            Self::Ingest => {
                let source = "  readings: { type: http-in, path: /ingest }\n";
                vec![format!("{source}{shape}{}", mqtt_out("shape", "out", 1, true))]
            }
            Self::Stranded => {
                let out =
                    format!("  out: {{ type: http-request, from: readings, url: 'http://{}/' }}\n", free_address());
                vec![mqtt_in("in", 1) + &out]
            }
            Self::Many(count) => (0..count).map(|n| shaped(&format!("in/{n}"), &format!("out/{n}"), 1, true)).collect(),
        }
    }
}

pub fn start(options: &Options, flow: Flow) -> Result<Server> {
    let mut server = Server::new(match flow {
        Flow::None => Route::Direct,
        Flow::Queue | Flow::Stranded => Route::Forwarded,
        Flow::Shape { .. } | Flow::Ingest | Flow::Many(_) => Route::Shaped,
    })?;
    let files = flow.files();
    for (n, modules) in files.iter().enumerate() {
        server.write(&format!("flows/{n}.yaml"), &format!("id: flow-{n}\nmodules:\n{modules}"))?;
    }
    launch(options, &mut server, if files.is_empty() { &[] } else { &["flows"] })?;
    Ok(server)
}

pub fn start_in_cluster(options: &Options, name: &str, nats: SocketAddr, modules: &str) -> Result<Server> {
    let mut server = Server::new(Route::Forwarded)?;
    server.write("flow.yaml", &format!("id: flow-0\nmodules:\n{modules}"))?;
    launch(options, &mut server, &["flow.yaml", "--name", name, "--cluster", &format!("nats://{nats}")])?;
    Ok(server)
}

/// Starts a killed node again on its data folder.
pub fn resume(options: &Options, server: &mut Server) -> Result<()> {
    fs::remove_file(server.path(ENDPOINTS))?;
    launch(options, server, &[])
}

pub fn launch(options: &Options, server: &mut Server, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new(path::absolute(&options.binary)?);
    command.arg("run").args(arguments).args(["--data", "data", "--api", "127.0.0.1:0"]);
    command.args(["--http", &server.target.http.to_string(), "--mqtt", &server.target.mqtt.to_string()]);
    command.arg(format!("--NodeConfiguration:Limits:MaxConnections={}", 2 * Crowd::SIZE));
    server.launch(&mut command, |server| server.path(ENDPOINTS).exists())
}

/// One of the counts of the first flow's last module.
pub fn count(server: &Server, name: &str) -> Result<u64> {
    let module = get(server, "/api/flows/flow-0/modules/out")?;
    Ok(module["counts"][name].as_u64().ok_or_else(|| format!("no count {name} in {module}"))?)
}

pub fn wait_for_count(server: &Server, name: &str, expected: u64) -> Result<()> {
    let mut seen = 0;
    let reached = wait_until(Duration::from_secs(5), || {
        seen = count(server, name)?;
        Ok(seen == expected)
    })?;
    if reached { Ok(()) } else { Err(format!("the node counts {seen} {name}, not {expected}").into()) }
}

pub fn expect_flows(server: &Server, expected: usize) -> Result<()> {
    let total = get(server, "/api/flows")?["total"].take();
    if total == expected { Ok(()) } else { Err(format!("the node has {total} flows, not {expected}").into()) }
}

pub fn get(server: &Server, path: &str) -> Result<Value> {
    let endpoints: Value = serde_json::from_slice(&fs::read(server.path(ENDPOINTS))?)?;
    let api = Url::parse(endpoints["api"].as_str().ok_or("the API is off")?)?;
    let token = fs::read_to_string(server.path("data/api-token"))?;
    let mut stream = TcpStream::connect(api.authority())?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let request =
        format!("GET {path} HTTP/1.0\r\nHost: {}\r\nAuthorization: Bearer {}\r\n\r\n", api.authority(), token.trim());
    stream.write_all(request.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(serde_json::from_str(answer.split_once("\r\n\r\n").ok_or("the API's answer has no body")?.1)?)
}
