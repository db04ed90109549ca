//! `file-out`: appends messages to files.
//!
//! - A message succeeds only once it is synced, with the folder entry of a new file.
//! - No file is held open between batches, so files may be moved or rotated at any time.
//! - What an operator can mend (a volume, a permission, space) is an outage, and loses nothing.

mod append;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::writer::Writer;
use crate::expr::{FilePath, SecretTemplate};
use crate::message::Delivery;
use crate::module::{Action, Context, Example, Failure, Instance, Kind, Module, Output, Pipeline, Port, Verdict};

/// Large, because each file of a batch costs a sync.
const BATCH: usize = 4096;

/// Appends each message to a file, syncs it to disk, and passes it on. It waits while the volume is
/// missing, read-only or full.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FileOut {
    /// The file, as a template. A value in it cannot hold `/` or be `..`. A relative path starts at
    /// the flow file's folder, or for a deployed flow at `files/` in the data folder.
    path: SecretTemplate<FilePath>,
    /// How each message is written.
    #[serde(default)]
    format: FileFormat,
    /// Whether missing folders are created. Turn it off for a removable or network volume, so that
    /// messages wait for it rather than land on the disk beneath.
    #[serde(default = "yes")]
    create_folders: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum FileFormat {
    /// `data` as one line of JSON.
    #[default]
    Ndjson,
    /// The payload, ended by a line break.
    Text,
    /// The payload and nothing else.
    Bytes,
    /// An object as a row, or a list of objects as rows. A file's first message gives its header,
    /// and a later one with another field fails. Text that looks like a formula gets a `'` in front.
    Csv,
}

impl Module for FileOut {
    const TYPE: &'static str = "file-out";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "path: \"readings/{{ data.device }}/{{ date(meta.time) }}.csv\"\nformat: csv",
        input: "a reading",
        output: "a row in that device's file for the day",
    };

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let writer = Arc::new(Writer::new(self, cx.access.clone())?);
        let checked = writer.clone();
        off_thread(move || checked.check_access()).await??;
        Ok(Instance::Action(Box::new(Files(writer))))
    }
}

struct Files(Arc<Writer>);

impl Action for Files {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: BATCH, window: BATCH }
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        let writer = self.0.clone();
        let messages: Vec<_> = batch.iter().map(|delivery| delivery.message.clone()).collect();
        Box::pin(async move {
            let results = off_thread(move || writer.write(&messages)).await.unwrap_or_else(|lost| vec![Err(lost)]);
            results.into_iter().map(|result| result.map(|()| Output::Pass(Port::MAIN))).collect()
        })
    }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::transient)
}
