//! Where this user's running nodes keep their data, so that a command finds one from any folder.
//!
//! Each node has a file, named by its process id, in `~/.local/state/millrace/nodes/`. It holds no secret.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};
use std::{env, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

#[derive(Serialize, Deserialize)]
pub struct Pointer {
    pub pid: u32,
    pub data: PathBuf,
    /// The node's settings file, which may hold its token.
    pub config: Option<PathBuf>,
}

/// Removes the pointer when it is dropped.
pub struct Left(PathBuf);

impl Pointer {
    /// A node with no home folder to write in runs all the same, and is found with `--data`.
    pub fn leave(settings: &Settings) -> Option<Left> {
        let config = settings.file.as_ref().and_then(|file| file.canonicalize().ok());
        let pointer = Self { pid: process::id(), data: path::absolute(&settings.data_directory).ok()?, config };
        let folder = folder()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        for killed in Self::all().filter(|other| !is_running(other.pid)) {
            _ = fs::remove_file(folder.join(killed.pid.to_string()));
        }
        let left = Left(folder.join(pointer.pid.to_string()));
        fs::write(&left.0, serde_json::to_vec(&pointer).ok()?).ok().map(|()| left)
    }

    /// Those of nodes that were killed are among them.
    pub fn all() -> impl Iterator<Item = Self> {
        let files = folder().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok())
    }
}

impl Drop for Left {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Not `XDG_RUNTIME_DIR`, which cron does not set and which is emptied at logout while a node runs on.
fn folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("millrace/nodes"))
}

/// Another user's process counts too.
pub fn is_running(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}
