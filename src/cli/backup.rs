//! `millrace backup`: copies a node's data into one file, through its API or, if it is stopped, from its folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use reqwest::Method;

use super::client::Client;
use super::connection::Connection;
use super::{Error, Result, check, progress};
use crate::api::NodeView;
use crate::settings::Override;
use crate::store::{self, Progress, Report, StoreError};

#[derive(Args)]
pub struct Backup {
    /// The file to write
    file: PathBuf,
    /// Replace the file if it exists, once the backup is whole
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Backup {
    pub fn run(self, overrides: &[Override]) -> Result {
        if self.file.exists() && !(self.overwrite && self.file.is_file()) {
            let file = self.file.display();
            return Err(Error::Listed(format!(
                "{file} exists: choose another name, or replace a file with --overwrite"
            )));
        }
        let part = self.file.with_added_extension(format!("{}.part", std::process::id()));
        let report = self.write(&part, overrides).inspect_err(|_| drop(fs::remove_file(&part)))?;
        check::tell("Backed up:", &self.file, &report, self.connection.json)
    }

    /// The file gets its name only when it is whole, synced and read back.
    fn write(&self, part: &Path, overrides: &[Override]) -> Result<Report> {
        let cannot = || Error::cannot(format!("write {}", self.file.display()));
        // Messages are as private in a backup as in the data folder.
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(part).map_err(cannot())?;
        match self.connection.open(overrides) {
            Err(Error::NoNode(folder)) if folder.exists() => {
                store::backup_folder(&folder, &file, progress::bar("Backing up"))?;
            }
            client => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.map_err(Error::cannot("start"))?.block_on(download(&client?, &mut file))?;
            }
        }
        file.sync_all().map_err(cannot())?;
        let report = store::check(part, progress::bar("Checking"))?;
        if let Some(reason) = report.damage.first() {
            return Err(StoreError::BadBackup { path: self.file.clone(), reason: reason.clone() }.into());
        }
        fs::rename(part, &self.file).map_err(cannot())?;
        store::sync_name(&self.file)?;
        Ok(report)
    }
}

async fn download(client: &Client, file: &mut File) -> Result {
    let node: NodeView = client.call(client.get("node")).await?;
    let mut response = client.send(client.request(Method::POST, "backup")).await?;
    let (mut done, mut show) = (0, progress::bar("Backing up"));
    let broken =
        |_| Error::Listed("the backup was broken off: `millrace logs` has the reason, if the node still runs".into());
    while let Some(piece) = response.chunk().await.map_err(broken)? {
        file.write_all(&piece).map_err(StoreError::Output)?;
        done += piece.len() as u64;
        show(Progress { done, total: node.disk.used });
    }
    Ok(())
}
