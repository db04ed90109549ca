//! `millrace deadletters`.
//!
//! An export and an import stream, so their memory does not grow with the number of letters.

mod export;
mod import;

use std::path::PathBuf;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, Subcommand};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, Tally};
use super::layout::{self, fields, table};
use super::messages::{PageOptions, footer, whole};
use super::output::counted;
use super::{Error, Result};
use crate::message::{FlowId, InvalidName, ModuleKey, Timestamp};
use crate::runtime::Page;
use crate::settings::Limits;
use crate::store::LetterId;

#[derive(Args)]
pub struct Letters {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List dead letters, oldest first
    List {
        #[arg(value_name = "FLOW[.MODULE]")]
        scope: Scope,
        #[command(flatten)]
        page: PageOptions,
    },
    /// Show one dead letter whole
    Show {
        #[arg(value_name = "FLOW[.MODULE]")]
        scope: Scope,
        id: LetterId,
    },
    /// Put dead letters at the end of their modules' queues
    Restore {
        #[command(flatten)]
        chosen: Chosen,
        /// Replace the data of one letter with this JSON
        #[arg(long, value_name = "JSON", value_parser = json_value, conflicts_with = "all")]
        edit: Option<Value>,
        /// Replace the payload of one letter with the bytes of this file
        #[arg(long, value_name = "FILE", conflicts_with_all = ["all", "edit"])]
        edit_file: Option<PathBuf>,
    },
    /// Delete dead letters
    Delete(Chosen),
    /// Write dead letters as NDJSON. They stay on the node
    Export(export::Export),
    /// Make the lines of exports or archive files dead letters again
    Import(import::Import),
}

#[derive(Args)]
struct Chosen {
    #[arg(value_name = "FLOW[.MODULE]")]
    scope: Scope,
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<LetterId>,
    /// Every dead letter of the flow or module
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

/// A flow, or one of its modules.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Scope {
    pub flow: FlowId,
    pub module: Option<ModuleKey>,
}

impl FromStr for Scope {
    type Err = InvalidName;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidName> {
        let (flow, module) = text.split_once('.').map_or((text, None), |(flow, module)| (flow, Some(module)));
        Ok(Self { flow: flow.parse()?, module: module.map(str::parse).transpose()? })
    }
}

impl Scope {
    fn path(&self, rest: &str) -> String {
        format!("flows/{}/deadletters{rest}", self.flow)
    }

    fn narrow(&self, request: RequestBuilder) -> RequestBuilder {
        request.query(&[("module", &self.module)])
    }
}

fn json_value(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

#[derive(Deserialize)]
struct Letter {
    id: LetterId,
    module: String,
    reason: String,
    attempts: u32,
    time: Timestamp,
    message: Value,
}

impl Letters {
    pub async fn run(self, client: &Client, limits: impl FnOnce() -> Result<Limits>) -> Result {
        match self.action {
            Action::List { scope, page } => {
                client.show(scope.narrow(client.get(&scope.path(""))).query(&page), list).await
            }
            Action::Show { scope, id } => client.show(client.get(&scope.path(&format!("/{id}"))), details).await,
            Action::Restore { chosen, edit, edit_file } => restore(client, chosen, edit, edit_file).await,
            Action::Delete(Chosen { scope, ids, all }) => {
                let ids = (!all).then(|| ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
                let request = scope.narrow(client.request(Method::DELETE, &scope.path(""))).query(&[("ids", ids)]);
                client.show(request, done("Deleted")).await
            }
            Action::Export(export) => export.run(client).await,
            Action::Import(import) => import.run(client, &limits()?).await,
        }
    }
}

async fn restore(
    client: &Client,
    Chosen { scope, ids, all }: Chosen,
    edit: Option<Value>,
    file: Option<PathBuf>,
) -> Result {
    if ids.len() > 1 && (edit.is_some() || file.is_some()) {
        return Err(Error::Usage("an edit applies to one dead letter: give exactly one id".into()));
    }
    let read = |path: PathBuf| std::fs::read(&path).map_err(Error::cannot(format_args!("read {}", path.display())));
    let members = [
        ("ids", (!all).then(|| json!(ids))),
        ("module", scope.module.as_ref().map(|module| json!(module))),
        ("data", edit),
        ("payload", file.map(read).transpose()?.map(|bytes| BASE64_STANDARD.encode(bytes).into())),
    ];
    let body: Value = members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    client.show(client.request(Method::POST, &scope.path("/restore")).json(&body), done("Restored")).await
}

fn done(verb: &str) -> impl FnOnce(Tally) -> String {
    move |tally| format!("{verb} {}", counted(tally.count, "dead letter"))
}

fn list(page: Page<Letter>) -> String {
    let rows = page.items.iter().map(|it| {
        let (id, attempts, data) = (it.id.to_string(), it.attempts.to_string(), it.message["data"].to_string());
        [id, it.module.clone(), layout::time(it.time), attempts, it.reason.clone(), data]
    });
    table(["ID", "MODULE", "TIME", "ATTEMPTS", "REASON", "DATA"], rows, "No dead letters.") + &footer(&page)
}

fn details(letter: Letter) -> String {
    let heading = fields([
        ("Dead letter", letter.id.to_string()),
        ("Module", letter.module),
        ("Time", layout::time(letter.time)),
        ("Attempts", letter.attempts.to_string()),
        ("Reason", letter.reason),
    ]);
    format!("{heading}\n\n{}", whole(&letter.message))
}
