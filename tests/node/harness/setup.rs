//! What a node is started with: its folder, flows, settings, arguments and environment.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Certificates, Node, free_address, run};

/// `MILLRACE_BIN` puts another build, such as the release one, under test.
pub static BINARY: LazyLock<String> =
    LazyLock::new(|| std::env::var("MILLRACE_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_millrace").into()));

/// The `millrace` command, with `folder` as its working and home folder and none of the developer's environment.
pub fn millrace(folder: &Path) -> Command {
    isolated(Command::new(&*BINARY), folder)
}

fn isolated(mut command: Command, folder: &Path) -> Command {
    let kept = ["PATH", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];
    command.env_clear().envs(kept.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command.current_dir(folder).env("HOME", folder).env("XDG_RUNTIME_DIR", folder);
    command
}

#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    pub(super) data: PathBuf,
    pub(super) flows: Vec<PathBuf>,
    pub(super) token: Option<String>,
    pub(super) authority: Option<String>,
    /// Flags that the harness gives unless a test takes them away.
    flags: Vec<(&'static str, OsString)>,
    args: Vec<String>,
    environment: Vec<(String, String)>,
    wrapper: Vec<String>,
}

impl Default for Setup {
    fn default() -> Self {
        let folder = Arc::new(tempfile::Builder::new().prefix("millrace-").tempdir().unwrap());
        let data = folder.path().join("data");
        let mut flags = vec![("--data", data.clone().into())];
        flags.extend(["--api", "--http", "--mqtt"].map(|flag| (flag, free_address().to_string().into())));
        let (flows, args, environment, wrapper) = Default::default();
        Self { folder, data, flows, token: None, authority: None, flags, args, environment, wrapper }
    }
}

impl Setup {
    /// The node's working folder, which holds its data folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file under the working folder.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(name, contents);
        self
    }

    pub(super) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Adds a flow, as text, to the command line. The first is the file `flow-1.yaml`.
    pub fn flow(self, text: &str) -> Self {
        let path = self.write(&format!("flow-{}.yaml", self.flows.len() + 1), text);
        self.flow_path(path)
    }

    /// Adds a flow file or folder to the command line.
    pub fn flow_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.flows.push(path.into());
        self
    }

    /// Sets what stands under `nodeConfiguration` in the settings file.
    pub fn settings(mut self, settings: Value) -> Self {
        self.token = settings["apiToken"].as_str().map(str::to_owned).or(self.token);
        let path = self.write("settings.json", json!({ "nodeConfiguration": settings }).to_string());
        self.flag("--config", path)
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    /// Puts the data folder elsewhere, such as on a small volume or where another node has its own.
    pub fn data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data = folder.into();
        let folder = self.data.clone();
        self.flag("--data", folder)
    }

    /// Replaces the value of `--api`, `--http`, `--mqtt` or `--config`.
    pub fn flag(self, flag: &'static str, value: impl Into<OsString>) -> Self {
        let mut setup = self.without(flag);
        setup.flags.push((flag, value.into()));
        setup
    }

    /// Leaves out one of the harness's flags, so that a setting decides instead.
    pub fn without(mut self, flag: &str) -> Self {
        self.flags.retain(|(name, _)| *name != flag);
        self
    }

    /// Where `--api`, `--http` or `--mqtt` will listen, for a flow or a peer that must know beforehand.
    pub fn address(&self, flag: &str) -> SocketAddr {
        let (_, value) = self.flags.iter().find(|(name, _)| *name == flag).expect("the flag is given");
        value.to_str().unwrap().parse().unwrap()
    }

    /// Lets the harness reach listeners that use these certificates.
    pub fn trust(mut self, certificates: &Certificates) -> Self {
        self.authority = Some(fs::read_to_string(&certificates.ca).unwrap());
        self
    }

    /// Runs the node under another program, such as `["strace", "-f"]`. Empty runs it directly.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// Starts the node and waits until it serves.
    #[track_caller]
    pub fn start(self) -> Node {
        Node::launch(self)
    }

    /// Expects the node to refuse to start, with exit status 1, and returns what it said.
    #[track_caller]
    pub fn refused(&self) -> String {
        run(&mut self.command()).failure(1)
    }

    /// The whole `millrace run` command.
    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY.as_str(), "run"]);
        let mut command = isolated(Command::new(words.next().unwrap()), self.folder());
        command.args(words).args(&self.flows);
        for (flag, value) in &self.flags {
            command.arg(flag).arg(value);
        }
        command.args(&self.args).envs(self.environment.iter().cloned());
        command
    }
}
