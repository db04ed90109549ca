//! `millrace modules`.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::Result;
use super::client::Client;
use super::layout::{self, age, fields, health, table, word};
use crate::message::{FlowId, ModuleId};
use crate::runtime::ModuleView;
use crate::wording::on_one_line;

#[derive(Args)]
pub struct Modules {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List the modules of one flow, or of all (the default)
    List { flow: Option<FlowId> },
    /// Show a module's status and all its counts
    Show(Named),
    /// Start a module
    Start(Named),
    /// Stop a module. Its queue goes on filling
    Stop(Named),
}

/// A module on the command line.
#[derive(Args)]
pub struct Named {
    #[arg(value_name = "FLOW.MODULE", value_parser = module_id)]
    pub module: ModuleId,
}

fn module_id(text: &str) -> std::result::Result<ModuleId, String> {
    if !text.contains('.') {
        return Err("write the flow and the module, as in press-line.cloud".into());
    }
    text.parse::<ModuleId>().map_err(|error| error.to_string())
}

impl Named {
    /// Its place in the API.
    pub fn path(&self) -> String {
        format!("flows/{}/modules/{}", self.module.flow, self.module.key)
    }
}

impl Modules {
    pub async fn run(self, client: &Client) -> Result {
        let post = |module: Named, action| client.request(Method::POST, &format!("{}/{action}", module.path()));
        match self.action.unwrap_or(Action::List { flow: None }) {
            Action::List { flow: None } => client.show_list("modules", list).await,
            Action::List { flow: Some(flow) } => client.show_list(&format!("flows/{flow}/modules"), list).await,
            Action::Show(module) => client.show(client.get(&module.path()), details).await,
            Action::Start(module) => client.show(post(module, "start"), standing).await,
            Action::Stop(module) => client.show(post(module, "stop"), standing).await,
        }
    }
}

pub fn list(modules: &[ModuleView]) -> String {
    let rows = modules.iter().map(|it| {
        let counts = [it.counts.counts.received, it.counts.counts.completed, it.counts.queued, it.dead_letters];
        let [received, completed, queued, letters] = counts.map(|count| count.to_string());
        let (id, kind, oldest) = (it.module_id.clone(), it.r#type.clone(), age(it.backlog.age_seconds));
        [id, kind, word(it.state), policy(it), received, completed, queued, oldest, letters, health(&it.health)]
    });
    let header =
        ["MODULE", "TYPE", "STATE", "START", "RECEIVED", "COMPLETED", "QUEUED", "OLDEST", "DEAD LETTERS", "STATUS"];
    table(header, rows, "No modules.")
}

fn details(module: ModuleView) -> String {
    let (counts, place) = (module.counts.counts, if module.persistent { "on disk" } else { "in memory" });
    let policy = policy(&module);
    fields([
        ("Module", module.module_id),
        ("Name", module.name),
        ("Type", format!("{} ({})", module.r#type, word(module.kind))),
        ("State", word(module.state)),
        ("Start", policy),
        ("Status", health(&module.health)),
        ("Since", layout::time(module.health.since)),
        ("Received", counts.received.to_string()),
        ("Completed", counts.completed.to_string()),
        ("Failed", counts.failed.to_string()),
        ("Dropped", counts.dropped.to_string()),
        ("Dead-lettered", format!("{}, of which {} are held", counts.dead_lettered, module.dead_letters)),
        ("Queued", format!("{} ({} {place})", module.counts.queued, layout::size(module.backlog.bytes))),
        ("Oldest", age(module.backlog.age_seconds)),
    ])
}

fn policy(module: &ModuleView) -> String {
    format!("{}{}", module.start, if module.stop_on_quorum_loss { ", with quorum" } else { "" })
}

fn standing(module: ModuleView) -> String {
    on_one_line(&format!("{}: {}, {}", module.module_id, word(module.state), health(&module.health)))
}
