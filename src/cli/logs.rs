//! `millrace logs`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::client::Client;
use super::letters::Scope;
use super::{Error, Result, output};
use crate::api::LARGEST_PAGE;
use crate::logs::LogEntry;
use crate::runtime::Page;
use crate::settings::LogLevel;

const PAUSE: Duration = Duration::from_millis(250);
const FOLLOW_LIMIT: u16 = 1000;

#[derive(Args)]
pub struct Logs {
    /// Only the lines of this flow or module
    #[arg(value_name = "FLOW[.MODULE]")]
    scope: Option<Scope>,
    /// This level and the more serious ones: error, warn, info, debug or trace
    #[arg(long)]
    level: Option<LogLevel>,
    /// How many of the latest lines to print
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=LARGEST_PAGE as i64))]
    limit: u16,
    /// Go on printing lines as they come. With --json, each is an object on a line
    #[arg(long, short)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, client: &Client) -> Result {
        let mut page = self.page(client, None, self.limit).await?;
        if client.json && !self.follow {
            return output::print_json(&page);
        }
        loop {
            for entry in &page.items {
                let line =
                    if client.json { output::harmless_json(&json!(entry).to_string()) } else { entry.to_string() };
                output::print(line)?;
            }
            if !self.follow {
                return Ok(());
            } else if page.items.len() < usize::from(FOLLOW_LIMIT) {
                tokio::time::sleep(PAUSE).await;
            }
            page = self.next_page(client, page.next.as_deref()).await?;
        }
    }

    /// Waits out a restart of the node, which a cursor outlives.
    async fn next_page(&self, client: &Client, cursor: Option<&str>) -> Result<Page<LogEntry>> {
        let mut told = false;
        loop {
            match self.page(client, cursor, FOLLOW_LIMIT).await {
                Err(error @ Error::Unreachable { .. }) if !std::mem::replace(&mut told, true) => output::warn(error),
                Err(Error::Unreachable { .. }) => tokio::time::sleep(PAUSE).await,
                answer => return answer,
            }
        }
    }

    async fn page(&self, client: &Client, cursor: Option<&str>, limit: u16) -> Result<Page<LogEntry>> {
        let (flow, module) = self.scope.as_ref().map(|scope| (&scope.flow, &scope.module)).unzip();
        let filter = (("flow", flow), ("module", module), ("level", self.level), ("cursor", cursor), ("limit", limit));
        client.call(client.get("logs").query(&filter)).await
    }
}
