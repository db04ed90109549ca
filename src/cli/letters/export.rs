//! `millrace deadletters export`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use reqwest::Method;
use serde_json::{Value, json};

use super::Scope;
use crate::cli::client::Client;
use crate::cli::output::{self, counted};
use crate::cli::{Error, Result};

#[derive(Args)]
pub struct Export {
    #[arg(value_name = "FLOW[.MODULE]")]
    scope: Scope,
    /// A file to create, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Export {
    pub async fn run(self, client: &Client) -> Result {
        let Some(path) = &self.output else { return self.copy(client, output::write).await.map(drop) };
        let unwritable = || Error::cannot(format!("write {}", path.display()));
        // An earlier export may be the only copy of its letters.
        let mut file = File::create_new(path).map_err(unwritable())?;
        let copied = self.copy(client, |lines| file.write_all(lines).map_err(unwritable())).await;
        let synced = copied.and_then(|count| file.sync_all().map(|()| count).map_err(unwritable()));
        // A part must not be taken for the whole.
        let count = synced.inspect_err(|_| _ = fs::remove_file(path))?;
        let describe = |_: Value| format!("Exported {} to {}", counted(count, "dead letter"), path.display());
        client.print(&json!({ "exported": count }), describe)
    }

    /// Hands over whole lines, and counts them.
    async fn copy(&self, client: &Client, mut write: impl FnMut(&[u8]) -> Result) -> Result<u64> {
        let mut response =
            client.send(self.scope.narrow(client.request(Method::GET, &self.scope.path("/export")))).await?;
        let (mut lines, mut count) = (Vec::new(), 0);
        while let Some(chunk) = response.chunk().await.map_err(|error| client.broken(&error))? {
            let (ended, begun) = chunk.split_at(chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            if !ended.is_empty() {
                lines.extend_from_slice(ended);
                let text = output::harmless_json(&String::from_utf8_lossy(&lines));
                write(text.as_bytes())?;
                count += text.lines().count() as u64;
                lines.clear();
            }
            lines.extend_from_slice(begun);
        }
        Ok(count)
    }
}
