//! `millrace check`: verifies a stopped node's data folder, or a backup.

use std::path::{Path, PathBuf};

use clap::Args;

use super::output::{self, counted};
use super::source::Source;
use super::{Error, Result, progress};
use crate::settings::Override;
use crate::store::{self, Report, StoreError};

/// Faults beyond these are only counted. `--json` has them all.
const SHOWN: usize = 20;

#[derive(Args)]
pub struct Check {
    /// A backup or a data folder [default: the node's data folder]
    #[arg(conflicts_with = "data")]
    path: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

impl Check {
    pub fn run(self, overrides: &[Override]) -> Result {
        let path = self.path.map_or_else(|| self.source.load(overrides).map(|it| it.data_directory), Ok)?;
        let report = store::check(&path, progress::bar("Checking")).map_err(|error| match error {
            StoreError::InUse(_) => {
                Error::Listed(format!("a node is running on {}: stop it, or check a backup of it", path.display()))
            }
            error => error.into(),
        })?;
        if report.is_sound() {
            return tell("Sound:", &path, &report, self.json);
        }
        let faults: Vec<_> = report.damage.iter().chain(&report.miscounts).collect();
        if self.json {
            output::print_json(&report)?;
        } else {
            faults.iter().take(SHOWN).try_for_each(output::print)?;
        }
        Err(Error::Listed(format!("{} has {}", path.display(), counted(faults.len() as u64, "fault"))))
    }
}

/// Says what the folder or the backup at `path` holds.
pub fn tell(verdict: &str, path: &Path, report: &Report, json: bool) -> Result {
    if json {
        return output::print_json(report);
    }
    let (messages, letters) = (counted(report.messages, "message"), counted(report.dead_letters, "dead letter"));
    let archives = counted(report.archives, "archive");
    output::print(format_args!("{verdict} {} holds {messages}, {letters} and {archives}", path.display()))
}
