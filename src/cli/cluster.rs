//! `millrace cluster`.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::Value;

use super::client::Client;
use super::layout::{fields, table, word};
use super::{Error, Result};
use crate::cluster::{ClusterView, Condition};

const HANDOVER: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show the nodes, zones and partitions (the default)
    Show,
    /// Move a node's work to the others for maintenance, and wait until it owns nothing
    Drain { node: String },
    /// Let a drained node take work again
    Resume { node: String },
}

impl Cluster {
    pub async fn run(self, client: &Client) -> Result {
        let post = |node: &str, action| {
            let node = utf8_percent_encode(node, NON_ALPHANUMERIC);
            client.request(Method::POST, &format!("cluster/nodes/{node}/{action}"))
        };
        match self.action.unwrap_or(Action::Show) {
            Action::Show => client.show(client.get("cluster"), screen).await,
            Action::Resume { node } => client.show(post(&node, "resume"), screen).await,
            Action::Drain { node } => {
                let (mut answer, start): (Value, _) = (client.call(post(&node, "drain")).await?, Instant::now());
                let owns = |view: ClusterView| view.nodes.iter().any(|it| it.name == node && !it.owns.is_empty());
                while owns(client.read(&answer)?) {
                    if start.elapsed() > HANDOVER {
                        return Err(Error::Listed(format!("{node} is drained but still owns work: see its log")));
                    }
                    tokio::time::sleep(REFRESH).await;
                    answer = client.call(client.get("cluster")).await?;
                }
                client.print(&answer, screen)
            }
        }
    }
}

fn screen(view: ClusterView) -> String {
    let Condition { state, status, reason } = view.condition;
    let summary = fields([
        ("Cluster", view.name),
        ("Node", format!("{}, {}", view.node, word(state))),
        ("Status", format!("{status:?}{}", reason.map(|reason| format!(": {reason}")).unwrap_or_default())),
        ("Durability", word(view.durability)),
    ]);
    let nodes = view.nodes.into_iter().map(|node| {
        let state =
            format!("{}{}", if node.alive { "alive" } else { "gone" }, if node.drained { ", drained" } else { "" });
        [node.name, state, node.zone, node.tags.join(", "), node.groups.join(", "), node.owns.join(", ")]
    });
    let zones = view.zones.into_iter().map(|zone| {
        let quorum = if zone.has_quorum { "yes" } else { "LOST" };
        [zone.name, format!("{} of {}", zone.alive, zone.members.len()), quorum.into(), zone.members.join(", ")]
    });
    let partitions = view.partitions.into_iter().map(|it| [it.name, it.owner.unwrap_or_else(|| "-".into())]);
    let blocks = [
        summary,
        table(["NODE", "STATE", "ZONE", "TAGS", "GROUPS", "OWNS"], nodes, "No nodes are known yet."),
        table(["ZONE", "ALIVE", "QUORUM", "MEMBERS"], zones, ""),
        table(["PARTITION", "OWNER"], partitions, ""),
    ];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}
