//! `millrace messages`, and what it shares with `deadletters`.

use clap::{Args, Subcommand};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Result;
use super::client::{Client, Tally};
use super::layout::{self, table};
use super::modules::Named;
use super::output::{self, counted};
use crate::api::LARGEST_PAGE;
use crate::message::Timestamp;
use crate::runtime::Page;

#[derive(Args)]
pub struct Messages {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List a module's persistent queue, oldest first
    List {
        #[command(flatten)]
        module: Named,
        #[command(flatten)]
        page: PageOptions,
    },
    /// Show one message whole
    Show {
        #[command(flatten)]
        module: Named,
        /// An id from the list, or `head` for the oldest
        #[arg(value_parser = place, default_value = "head")]
        id: String,
    },
    /// Delete one message, or all
    Delete {
        #[command(flatten)]
        module: Named,
        /// An id from the list, or `head` for the oldest
        #[arg(value_parser = place, required_unless_present = "all")]
        id: Option<String>,
        /// Delete every message in the queue
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Move a message to the dead letters, so that those behind it go on
    DeadLetter {
        #[command(flatten)]
        module: Named,
        /// An id from the list, or `head` for the oldest
        #[arg(value_parser = place, default_value = "head")]
        id: String,
    },
}

fn place(text: &str) -> std::result::Result<String, &'static str> {
    let valid = text == "head" || text.parse::<u64>().is_ok();
    valid.then(|| text.into()).ok_or("give a number from `millrace messages list`, or head")
}

#[derive(Args, Serialize)]
pub struct PageOptions {
    /// The most to list
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=LARGEST_PAGE as i64))]
    limit: u16,
    /// Go on where an earlier list ended
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(Deserialize)]
struct Queued {
    id: u64,
    message: Value,
}

impl Messages {
    pub async fn run(self, client: &Client) -> Result {
        match self.action {
            Action::List { module, page } => {
                client.show(client.get(&format!("{}/messages", module.path())).query(&page), list).await
            }
            Action::Show { module, id } => {
                let request = client.get(&format!("{}/messages/{id}", module.path()));
                client
                    .show(request, |queued: Queued| format!("Message {}\n{}", queued.id, whole(&queued.message)))
                    .await
            }
            Action::Delete { module, id: Some(id), .. } => {
                client.send(client.request(Method::DELETE, &format!("{}/messages/{id}", module.path()))).await?;
                client.print(&json!({ "deleted": 1 }), deleted)
            }
            Action::Delete { module, id: None, .. } => {
                client.show(client.request(Method::DELETE, &format!("{}/messages", module.path())), deleted).await
            }
            Action::DeadLetter { module, id } => {
                client
                    .send(client.request(Method::POST, &format!("{}/messages/{id}/deadletter", module.path())))
                    .await?;
                client.print(&json!({ "deadLettered": 1 }), |_: Value| "Moved 1 message to the dead letters".into())
            }
        }
    }
}

fn list(page: Page<Queued>) -> String {
    let rows = page.items.iter().map(|it| {
        let arrived = Timestamp::deserialize(&it.message["meta"]["time"]).map(layout::time).unwrap_or_default();
        [it.id.to_string(), arrived, it.message["data"].to_string()]
    });
    table(["ID", "ARRIVED", "DATA"], rows, "No messages.") + &footer(&page)
}

fn deleted(tally: Tally) -> String {
    format!("Deleted {}", counted(tally.count, "message"))
}

/// How to see the rest of a list, if there is more.
pub fn footer<T>(page: &Page<T>) -> String {
    let more = |next| format!("\n\n{} of {}. For more, add --cursor {next}", page.items.len(), page.total);
    page.next.as_ref().map(more).unwrap_or_default()
}

pub fn whole(message: &Value) -> String {
    output::harmless_json(&format!("{message:#}"))
}
