//! A server under measurement: its folder, its processes, and what they use.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Result;
use crate::load::{Route, Target};
use crate::ports::free_address;
use crate::process::Process;

/// Linux reports CPU time in hundredths of a second, whatever its own clock.
const TICK: Duration = Duration::from_millis(10);

pub struct Server {
    pub target: Target,
    /// Of the program that was launched last.
    pub started_in: Duration,
    programs: Vec<Process>,
    folder: TempDir,
}

impl Server {
    pub fn new(route: Route) -> Result<Self> {
        // Not the system's folder for temporary files: that may be in memory, where a sync is free.
        fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
        let folder = TempDir::with_prefix_in("server-", env!("CARGO_TARGET_TMPDIR"))?;
        let target = Target { mqtt: free_address(), http: free_address(), route };
        Ok(Self { target, started_in: Duration::ZERO, programs: Vec::new(), folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("it is in the folder"))?;
        Ok(fs::write(path, text)?)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("output")).unwrap_or_default()
    }

    /// Starts a program in the server's folder, and waits until it is `ready`.
    pub fn launch(&mut self, command: &mut Command, ready: impl Fn(&Self) -> bool) -> Result<()> {
        let output = File::options().create(true).append(true).open(self.path("output"))?;
        command.current_dir(&self.folder).env("HOME", self.folder.path()).env("XDG_RUNTIME_DIR", self.folder.path());
        command.env("NO_PROXY", "*").stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let name = command.get_program().display().to_string();
        let start = Instant::now();
        let mut program = Process::spawn(command).map_err(|error| format!("cannot start {name}: {error}"))?;
        wait_until(Duration::from_mins(2), || Ok(ready(self) || program.child.try_wait()?.is_some()))?;
        self.started_in = start.elapsed();
        if !ready(self) {
            return Err(format!("{name} did not start:\n{}", self.log()).into());
        }
        self.programs.push(program);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.programs.clear();
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.programs.iter().try_for_each(|program| kill_process(Pid::from_child(&program.child), signal))?)
    }

    pub fn cpu(&self) -> Duration {
        self.processes().map(|pid| cpu_of(&pid)).sum()
    }

    /// Resident bytes, with the pages of mapped files.
    pub fn memory(&self) -> u64 {
        self.processes().filter_map(|pid| status_bytes(&pid, "VmRSS:")).sum()
    }

    /// Resident bytes that no file backs, and that the system therefore cannot take back.
    pub fn heap(&self) -> u64 {
        self.processes().filter_map(|pid| status_bytes(&pid, "RssAnon:")).sum()
    }

    /// The programs and their children, without the watchdogs that lead their groups.
    fn processes(&self) -> impl Iterator<Item = String> {
        let group_of = |pid: &str| stat_fields(pid).get(GROUP).map(u32::to_string);
        let groups: Vec<_> = self.programs.iter().filter_map(|it| group_of(&it.child.id().to_string())).collect();
        let names = fs::read_dir("/proc").into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
        names.filter(move |pid| group_of(pid).is_some_and(|group| group != *pid && groups.contains(&group)))
    }
}

/// Looks often enough to time a start-up. False if the time runs out.
pub fn wait_until(limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        sleep((start.elapsed() / 100).max(Duration::from_micros(250)));
    }
    Ok(true)
}

pub fn own_cpu() -> Duration {
    cpu_of("self")
}

// Places in /proc/PID/stat, counted from the field after the program's name.
const GROUP: usize = 2;
const USER_AND_SYSTEM_TIME: std::ops::Range<usize> = 11..13;

/// Empty if the process has ended.
fn stat_fields(process: &str) -> Vec<u32> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let (_, fields) = stat.rsplit_once(')').unwrap_or_default();
    fields.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect()
}

fn cpu_of(process: &str) -> Duration {
    TICK * stat_fields(process).get(USER_AND_SYSTEM_TIME).unwrap_or_default().iter().sum()
}

fn status_bytes(pid: &str, key: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes: u64 = status.split_once(key)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}
