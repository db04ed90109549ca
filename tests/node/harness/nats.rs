//! Real NATS servers with JetStream, which sync every write.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::api::client;
use super::{Certificates, Running, eventually, free_address, program};

/// One server or a cluster of them. A server is named by its index, and keeps its data across a stop or a kill.
pub struct Nats {
    servers: Vec<Server>,
    config: String,
    sync_interval: &'static str,
    folder: TempDir,
}

struct Server {
    address: SocketAddr,
    route: SocketAddr,
    monitor: SocketAddr,
    running: Option<Running>,
}

impl Nats {
    /// They have their ports, but do not run until they are started.
    pub fn down(count: usize) -> Self {
        let server =
            |_| Server { address: free_address(), route: free_address(), monitor: free_address(), running: None };
        let servers = (0..count).map(server).collect();
        Self { servers, config: String::new(), sync_interval: "always", folder: TempDir::new().unwrap() }
    }

    #[track_caller]
    pub fn up(count: usize) -> Self {
        Self::down(count).started()
    }

    /// Adds lines to the configuration of every server.
    pub fn with_config(mut self, lines: &str) -> Self {
        self.config += &format!("{lines}\n");
        self
    }

    pub fn with_sync_interval(self, sync_interval: &'static str) -> Self {
        Self { sync_interval, ..self }
    }

    /// Lets this user in, and nobody else.
    pub fn with_user(self, name: &str, password: &str) -> Self {
        self.with_config(&format!("authorization {{ user: {name:?}, password: {password:?} }}"))
    }

    /// Requires TLS, and a client certificate.
    pub fn with_tls(self, certificates: &Certificates) -> Self {
        let Certificates { ca, server, .. } = certificates;
        let files = format!("ca_file: {ca:?}, cert_file: {:?}, key_file: {:?}", server.certificate, server.key);
        self.with_config(&format!("tls {{ {files}, verify: true, timeout: 30 }}"))
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start_all();
        // Servers that start together now and then elect a leader that never learns of the third.
        while self.servers.len() > 1 && !self.can_replicate() {
            self.kill_all();
            (0..self.servers.len())
                .for_each(|index| fs::remove_dir_all(self.folder.path().join(index.to_string())).unwrap());
            self.start_all();
        }
        self
    }

    /// Whether a stream can soon be placed on all the servers.
    fn can_replicate(&self) -> bool {
        let stream = format!(r#"{{"name":"probe","subjects":["probe"],"num_replicas":{}}}"#, self.servers.len());
        let request = format!(
            "CONNECT {{}}\r\nSUB answer 1\r\nPUB $JS.API.STREAM.CREATE.probe answer {}\r\n{stream}\r\n",
            stream.len()
        );
        let deadline = Instant::now() + Duration::from_secs(20);
        while Instant::now() < deadline {
            let mut socket = TcpStream::connect(self.address(0)).unwrap();
            socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
            socket.write_all(request.as_bytes()).unwrap();
            let answer = BufReader::new(socket).lines().map_while(Result::ok).find(|line| line.starts_with('{'));
            if answer.is_some_and(|answer| !answer.contains(r#""error""#)) {
                return true;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        false
    }

    /// Starts those that do not run, and waits until JetStream has a leader.
    #[track_caller]
    pub fn start_all(&mut self) {
        for index in 0..self.servers.len() {
            if self.servers[index].running.is_none() {
                self.start(index);
            }
        }
        if self.servers.len() > 1 {
            self.leader_of("JetStream", |server, report| report["meta_cluster"]["leader"] == server);
        }
    }

    #[track_caller]
    pub fn start(&mut self, index: usize) {
        let Server { address, route, monitor, .. } = self.servers[index];
        let data = self.folder.path().join(index.to_string());
        // A client learns of no address but those that it was given, so that a relay can cut it off.
        let routes: Vec<_> = self.servers.iter().map(|server| format!("nats://{}", server.route)).collect();
        let cluster = format!("cluster {{ name: test, listen: \"{route}\", no_advertise: true, routes: {routes:?} }}");
        let config = format!(
            "server_name: n{index}\nlisten: \"{address}\"\nhttp: \"{monitor}\"\n\
             jetstream {{ store_dir: {data:?}, sync_interval: {:?} }}\n{}\n{}",
            self.sync_interval,
            if self.servers.len() > 1 { &cluster } else { "" },
            self.config,
        );
        let file = data.with_extension("conf");
        fs::write(&file, config).unwrap();
        let running = Running::start(Command::new(program("nats-server")).arg("-c").arg(file));
        let running = self.servers[index].running.insert(running);
        eventually("NATS runs", || {
            assert_eq!(running.exited(), None, "NATS ended: {}", running.output());
            running.output().contains("Server is ready")
        });
    }

    #[track_caller]
    pub fn stop(&mut self, index: usize) {
        self.signal(index, Signal::TERM);
        self.servers[index].running.take().unwrap().finish();
    }

    /// kill -9.
    pub fn kill(&mut self, index: usize) {
        self.servers[index].running = None;
    }

    pub fn kill_all(&mut self) {
        (0..self.servers.len()).for_each(|index| self.kill(index));
    }

    #[track_caller]
    pub fn signal(&self, index: usize, signal: Signal) {
        self.servers[index].running.as_ref().expect("the server runs").signal(signal);
    }

    /// The server that takes the writes to a cluster's keys, once a node has made their bucket.
    #[track_caller]
    pub fn leader(&self) -> usize {
        self.leader_of("the bucket", |server, report| {
            let streams = report["account_details"][0]["stream_detail"].as_array();
            let is_bucket = |stream: &&Value| stream["name"].as_str().is_some_and(|name| name.starts_with("KV_"));
            streams.into_iter().flatten().filter(is_bucket).any(|stream| stream["cluster"]["leader"] == server)
        })
    }

    #[track_caller]
    fn leader_of(&self, what: &str, leads: impl Fn(&str, &Value) -> bool) -> usize {
        let client = client(None);
        eventually(&format!("{what} has a leader"), || {
            (0..self.servers.len()).find(|&index| {
                let report = client
                    .get(format!("{}/jsz?streams=true", self.monitor_url(index)))
                    .timeout(Duration::from_secs(2))
                    .send();
                report.and_then(|it| it.json()).is_ok_and(|report| leads(&format!("n{index}"), &report))
            })
        })
    }

    pub fn address(&self, index: usize) -> SocketAddr {
        self.servers[index].address
    }

    /// All of them, as `cluster.url` takes them.
    pub fn url(&self) -> String {
        self.servers.iter().map(|server| format!("nats://{}", server.address)).collect::<Vec<_>>().join(",")
    }

    pub fn monitor_url(&self, index: usize) -> String {
        format!("http://{}", self.servers[index].monitor)
    }
}
