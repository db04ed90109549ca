//! Child processes that cannot outlive their owner.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// A child that is killed, with its own children, when this is dropped or this process dies.
pub struct Process {
    pub child: Child,
    /// Leads the child's process group, and kills it when the pipe to us closes, as it does however we end.
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut watchdog = Command::new("sh")
            .args(["-c", "read -r _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        match command.process_group(Pid::from_child(&watchdog).as_raw_pid()).spawn() {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => watchdog.wait().and(Err(error)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog has not been waited for, so its id still names our group.
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
    }
}
