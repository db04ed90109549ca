//! `millrace restore`: makes a data folder from a backup.

use std::path::PathBuf;

use clap::Args;

use super::source::Source;
use super::{Result, check, progress};
use crate::settings::Override;
use crate::store;

#[derive(Args)]
pub struct Restore {
    /// A backup, or an .mdb file from a data folder's damaged/
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

impl Restore {
    pub fn run(self, overrides: &[Override]) -> Result {
        let folder = self.source.load(overrides)?.data_directory;
        let report = store::restore(&self.file, &folder, progress::bar("Restoring"))?;
        check::tell("Restored:", &folder, &report, self.json)
    }
}
