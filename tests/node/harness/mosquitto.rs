//! Mosquitto as a remote broker, and its command-line clients.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Certificates, Finished, Running, eventually, free_address, program, run};

/// A real broker that lets anyone in. Its lasting sessions survive [`Self::stop`].
pub struct Mosquitto {
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    config: String,
    running: Option<Running>,
    folder: TempDir,
}

impl Mosquitto {
    /// Has its port, but does not run until [`Self::start`].
    pub fn down() -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        // Started by root, it would become a user who cannot read the test's files. For others, `user` does nothing.
        let config = format!(
            "user root\nallow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\n\
             persistence true\npersistence_location {}/\nlistener {} 127.0.0.1\n",
            folder.path().display(),
            address.port()
        );
        Self { address, tls_address: None, config, running: None, folder }
    }

    #[track_caller]
    pub fn up() -> Self {
        Self::down().started()
    }

    /// Adds lines to its configuration. Those about a listener apply to the one added last.
    pub fn with_config(mut self, lines: &str) -> Self {
        self.config += &format!("{lines}\n");
        self
    }

    /// Adds a TLS listener. Follow it with `with_config("require_certificate true")` for client certificates.
    pub fn with_tls(mut self, certificates: &Certificates) -> Self {
        let port = self.tls_address.insert(free_address()).port();
        let Certificates { ca, server, .. } = certificates;
        let (certificate, key) = (&server.certificate, &server.key);
        self.with_config(&format!("listener {port} 127.0.0.1\ncafile {ca}\ncertfile {certificate}\nkeyfile {key}"))
    }

    /// Lets this user in, and nobody else.
    #[track_caller]
    pub fn with_user(self, name: &str, password: &str) -> Self {
        let file = self.folder.path().join("passwords");
        run(Command::new(program("mosquitto_passwd")).args(["-c", "-b"]).arg(&file).args([name, password])).success();
        self.with_config(&format!("allow_anonymous false\npassword_file {}", file.display()))
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub fn start(&mut self) {
        let config = self.folder.path().join("mosquitto.conf");
        fs::write(&config, &self.config).unwrap();
        let running = self.running.insert(Running::start(Command::new(program("mosquitto")).arg("-c").arg(config)));
        eventually("Mosquitto runs", || {
            assert_eq!(running.exited(), None, "Mosquitto ended: {}", running.output());
            running.output().contains(" running")
        });
    }

    #[track_caller]
    pub fn stop(&mut self) {
        let mut running = self.running.take().expect("Mosquitto runs");
        running.signal(Signal::TERM);
        running.finish().success();
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.tls_address.expect("it has a TLS listener")
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.address)
    }

    pub fn tls_url(&self) -> String {
        format!("mqtts://{}", self.tls_address())
    }
}

fn aimed_at(broker: SocketAddr) -> [String; 4] {
    ["-h".into(), broker.ip().to_string(), "-p".into(), broker.port().to_string()]
}

/// Runs `mosquitto_pub` to its end, with arguments such as `["-t", "a", "-q", "1", "-m", "hello"]`.
#[track_caller]
pub fn mosquitto_pub(broker: SocketAddr, args: &[&str]) -> Finished {
    run(Command::new(program("mosquitto_pub")).args(aimed_at(broker)).args(args))
}

pub struct MosquittoSub(Running);

impl MosquittoSub {
    /// Starts `mosquitto_sub`, with arguments such as `["-t", "a/#", "-q", "1"]`, and waits until it has subscribed.
    #[track_caller]
    pub fn start(broker: SocketAddr, args: &[&str]) -> Self {
        // Only its debug lines tell of the subscription, and it does not flush them.
        let mut command = Command::new(program("stdbuf"));
        command.arg("-oL").arg(program("mosquitto_sub")).arg("-d").args(aimed_at(broker)).args(args);
        let mut running = Running::start(&mut command);
        eventually("mosquitto_sub has subscribed", || {
            let (exited, output) = (running.exited(), running.output());
            let subscribed = output.contains("Subscribed (mid");
            assert!(subscribed || exited.is_none(), "mosquitto_sub ended: {output}");
            subscribed
        });
        Self(running)
    }

    /// The whole lines that it has printed for messages.
    pub fn lines(&self) -> Vec<String> {
        let output = self.0.stdout();
        let lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let is_debug = |line: &str| line.starts_with("Client ") || line.starts_with("Subscribed (mid");
        lines.filter(|line| !is_debug(line)).map(str::to_owned).collect()
    }

    /// Waits for at least `count` lines, and returns all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<String> {
        eventually(&format!("mosquitto_sub has printed {count} messages"), || {
            let lines = self.lines();
            if lines.len() >= count { Ok(lines) } else { Err(lines.len()) }
        })
    }
}
