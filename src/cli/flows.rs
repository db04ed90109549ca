//! `millrace flows`.

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::layout::{self, fields, health, table, word};
use super::{Error, Result, modules, output};
use crate::message::FlowId;
use crate::runtime::{Deployed, FlowView, VersionView};
use crate::wording::on_one_line;

#[derive(Args)]
pub struct Flows {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the flows (the default)
    List,
    /// Show a flow and its modules
    Show {
        flow: FlowId,
        /// Print its flow file instead
        #[arg(long)]
        text: bool,
    },
    /// Start a flow
    Start { flow: FlowId },
    /// Stop a flow. It stays stopped across restarts
    Stop { flow: FlowId },
    /// Delete a flow
    Delete {
        flow: FlowId,
        /// Delete its queued messages, dead letters and state too
        #[arg(long)]
        discard: bool,
        /// Delete it on every node of the cluster
        #[arg(long)]
        cluster: bool,
    },
    /// List a flow's versions, or print the file of one
    Versions { flow: FlowId, version: Option<u64> },
    /// Deploy an earlier version again
    Rollback {
        flow: FlowId,
        /// By default, the one before the current
        version: Option<u64>,
        /// Delete the queued messages, dead letters and state of modules that it lacks
        #[arg(long)]
        discard: bool,
    },
}

impl Flows {
    pub async fn run(self, client: &Client) -> Result {
        let post = |flow, action| client.request(Method::POST, &format!("flows/{flow}/{action}"));
        match self.action.unwrap_or(Action::List) {
            Action::List => client.show_list("flows", list).await,
            Action::Show { flow, text } => show(client, &flow, text).await,
            Action::Start { flow } => client.show(post(flow, "start"), standing).await,
            Action::Stop { flow } => client.show(post(flow, "stop"), standing).await,
            Action::Delete { flow, discard, cluster } => {
                let query = [("discard", discard), ("cluster", cluster)];
                client.send(client.request(Method::DELETE, &format!("flows/{flow}")).query(&query)).await?;
                client.print(&json!({ "deleted": 1 }), |_: Value| format!("{flow}: deleted"))
            }
            Action::Versions { flow, version: None } => {
                client.show_list(&format!("flows/{flow}/versions"), versions).await
            }
            Action::Versions { flow, version: Some(number) } => {
                let all = client.list::<VersionView>(&format!("flows/{flow}/versions")).await?.items;
                let found = all.iter().find(|it| it.version == number).ok_or_else(|| {
                    Error::Listed(format!(
                        "the flow {flow} has no stored version {number}. It has:\n{}",
                        versions(&all)
                    ))
                })?;
                if client.json { output::print_json(found) } else { output::print_file(&found.text) }
            }
            Action::Rollback { flow, version, discard } => {
                let request = post(flow, "rollback").query(&[("version", version)]).query(&[("discard", discard)]);
                client.show(request, deployed).await
            }
        }
    }
}

fn list(flows: &[FlowView]) -> String {
    let rows = flows.iter().map(|flow| {
        let [version, queued, letters] = [flow.version, flow.queued, flow.dead_letters].map(|count| count.to_string());
        [flow.id.to_string(), version, word(flow.state), queued, letters, health(&flow.health)]
    });
    table(["FLOW", "VERSION", "STATE", "QUEUED", "DEAD LETTERS", "STATUS"], rows, NO_FLOWS)
}

pub const NO_FLOWS: &str = "No flows. Add one with `millrace deploy FILE`.";

async fn show(client: &Client, id: &FlowId, text: bool) -> Result {
    let answer: Value = client.call(client.get(&format!("flows/{id}"))).await?;
    if client.json {
        return output::print_json(&answer);
    } else if text {
        return output::print_file(&client.read::<String>(&answer["text"])?);
    }
    let flow: FlowView = client.read(&answer)?;
    let summary = fields([
        ("Flow", flow.id.to_string()),
        ("Name", flow.name),
        ("Version", format!("{}, deployed {}", flow.version, layout::time(flow.deployed_at))),
        ("State", word(flow.state)),
        ("Status", health(&flow.health)),
    ]);
    output::print(format!("{summary}\n\n{}", modules::list(&client.list(&format!("flows/{id}/modules")).await?.items)))
}

fn versions(versions: &[VersionView]) -> String {
    let rows = versions.iter().map(|it| {
        [it.version.to_string(), layout::time(it.deployed_at), format!("{:?}", it.origin), it.flow_id.to_string()]
    });
    table(["VERSION", "DEPLOYED", "ORIGIN", "FLOW ID"], rows, "No versions.")
}

fn standing(flow: FlowView) -> String {
    on_one_line(&format!("{}: {}, {}", flow.id, word(flow.state), health(&flow.health)))
}

pub fn deployed(Deployed { flow, changed }: Deployed) -> String {
    let (change, state) = (if changed { "deployed" } else { "unchanged" }, word(flow.state));
    on_one_line(&format!("{}: version {} {change}, {state}, {}", flow.id, flow.version, health(&flow.health)))
}
