//! Finding and running programs, with their output kept.

use std::env;
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Process, eventually};

/// Where an outside program is. A test that calls this is marked `#[ignore = "needs NAME: run tests/run"]`.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name)).find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("`{name}` is not on PATH: run the tests with tests/run, which fetches it"))
}

/// The library to put in `LD_PRELOAD` to give a node another wall clock.
#[track_caller]
pub fn libfaketime() -> String {
    let installed = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH);
    let library = env::var("LIBFAKETIME").unwrap_or(installed);
    assert!(fs::exists(&library).unwrap(), "{library} is missing: run the tests with tests/run, which fetches it");
    library
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// A program in the background. Its output goes to files, so it never blocks on a full pipe.
pub struct Running {
    process: Process,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::null()))
    }

    #[track_caller]
    pub fn start_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        Self::spawn(command.stdin(file))
    }

    #[track_caller]
    fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().display().to_string();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let process = Process::spawn(command).unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { process, name, stdout, stderr }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// All that it has printed so far.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.process.child.try_wait().unwrap()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = eventually(&format!("{} ends", self.name), || self.exited().ok_or_else(|| self.output()));
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output, once it is known to have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the program failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// All that it printed, once it is known to have exited with `code`.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        let output = self.stdout + &self.stderr;
        assert_eq!(self.code, Some(code), "another exit status, after:\n{output}");
        output
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.success();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in: {text}"))
    }
}
