//! A real node: starting, stopping and killing it, and the checks that end every test.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use url::Url;

use super::{Finished, Running, Setup, api, eventually, millrace, run};

/// Dropping a node that runs checks that every module's counts add up. A failing test prints the node's output.
pub struct Node {
    setup: Setup,
    running: Option<Running>,
    endpoints: Value,
    /// The output of the processes that have ended.
    earlier_output: String,
    pub(super) client: Client,
}

impl Node {
    pub fn setup() -> Setup {
        Setup::default()
    }

    /// A node with no flows and the default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    #[track_caller]
    pub fn with_flow(text: &str) -> Self {
        Self::setup().flow(text).start()
    }

    #[track_caller]
    pub(super) fn launch(setup: Setup) -> Self {
        let client = api::client(setup.authority.as_deref());
        let mut node = Self { setup, running: None, endpoints: Value::Null, earlier_output: String::new(), client };
        node.spawn();
        node
    }

    #[track_caller]
    fn spawn(&mut self) {
        let announcement = self.data().join("endpoints.json");
        let read = || serde_json::from_slice::<Value>(&fs::read(&announcement).ok()?).ok();
        let stale = read();
        let running = self.running.insert(Running::start(&mut self.setup.command()));
        self.endpoints = eventually("the node serves", || {
            assert_eq!(running.exited(), None, "the node ended while starting");
            read().filter(|endpoints| Some(endpoints) != stale.as_ref())
        });
    }

    /// kill -9.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// SIGTERM, which must end it with status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit(), Some(0), "the exit status after SIGTERM");
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.running.is_some(), "the node is not running");
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Waits for the node to end, and returns its exit status unless a signal ended it.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        let code = self.running.as_mut().expect("the node is running").finish().code;
        self.earlier_output = self.log();
        self.running = None;
        code
    }

    /// Stops the node if it runs, and starts it on the same data folder and ports. No flow file is named this time,
    /// so what runs is what the node stored.
    #[track_caller]
    pub fn restart(&mut self) {
        self.restart_with(|setup| setup);
    }

    /// [`Self::restart`] with other settings, or with flow files again.
    #[track_caller]
    pub fn restart_with(&mut self, change: impl FnOnce(Setup) -> Setup) {
        if self.running.is_some() {
            self.stop();
        }
        self.setup = change(self.same_setup());
        self.client = api::client(self.setup.authority.as_deref());
        self.spawn();
    }

    /// What a restart would start, for a start that is to be [refused](Setup::refused).
    pub fn same_setup(&self) -> Setup {
        let mut setup = self.setup.clone();
        setup.flows.clear();
        setup
    }

    /// The node's own process, even under another program.
    pub fn pid(&self) -> u32 {
        self.endpoints["pid"].as_u64().unwrap().try_into().unwrap()
    }

    pub fn folder(&self) -> &Path {
        self.setup.folder()
    }

    pub fn data(&self) -> &Path {
        &self.setup.data
    }

    /// Writes a file under the working folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        self.setup.write(name, contents)
    }

    pub fn token(&self) -> String {
        let generated = || fs::read_to_string(self.data().join("api-token")).unwrap().trim().to_owned();
        self.setup.token.clone().unwrap_or_else(generated)
    }

    /// The URL of `api`, `http`, `mqtt`, `mqttTls` or `mqttWebSocket`, unless that listener is off.
    pub fn endpoint(&self, name: &str) -> Option<&str> {
        self.endpoints[name].as_str()
    }

    #[track_caller]
    pub fn url(&self, endpoint: &str, path: &str) -> String {
        format!("{}{path}", self.endpoint(endpoint).unwrap_or_else(|| panic!("the {endpoint} listener is off")))
    }

    #[track_caller]
    pub fn address(&self, endpoint: &str) -> SocketAddr {
        Url::parse(&self.url(endpoint, "")).unwrap().socket_addrs(|| None).unwrap()[0]
    }

    #[track_caller]
    pub fn mqtt(&self) -> SocketAddr {
        self.address("mqtt")
    }

    /// A client command that is pointed at this node.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = millrace(self.folder());
        command.args(args);
        if let Some(url) = self.endpoint("api") {
            command.env("MILLRACE_URL", url).env("MILLRACE_TOKEN", self.token());
        }
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Finished {
        run(&mut self.command(args))
    }

    /// All that the node has printed, across restarts.
    pub fn log(&self) -> String {
        self.earlier_output.clone() + &self.running.as_ref().map(Running::output).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    fn check_at_end(&mut self) {
        let Some(running) = &mut self.running else { return };
        assert_eq!(running.exited(), None, "the node ended by itself");
        if self.endpoint("api").is_some() {
            self.assert_counts_add_up();
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        struct PrintOnFailure<'a>(&'a mut Node);
        impl Drop for PrintOnFailure<'_> {
            fn drop(&mut self) {
                if thread::panicking() {
                    let log = self.0.log();
                    let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(20_000))..];
                    eprintln!("---- the node's output ----\n{tail}");
                }
            }
        }
        let node = PrintOnFailure(self);
        if !thread::panicking() {
            node.0.check_at_end();
        }
    }
}
