//! The commands. `run` starts a node, a few work on files alone, and the rest are clients of the API.
//!
//! - The exit status is 0 when done, 1 on failure and 2 for wrong usage.
//! - Results go to standard output and faults to standard error, all through `output`, so that no
//!   text from a message or a file can drive the terminal.
//! - A command that destroys many things says so with a flag. None does it by default.
//! - The token of a local node is sent to that node alone.

mod backup;
mod check;
mod client;
mod cluster;
mod connection;
mod deploy;
mod error;
mod flows;
mod layout;
mod letters;
mod local;
mod logs;
mod messages;
mod modules;
mod output;
mod password;
mod pointer;
mod progress;
mod restore;
mod run;
mod source;
mod status;
mod validate;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::flow;
use crate::modules::CATALOG;
use crate::settings::{Limits, Override, lift_overrides};
use client::Client;
use connection::Connection;
use error::{Error, Result};

/// Data flows that never lose an acknowledged message.
#[derive(Parser)]
#[command(name = "millrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a node, resume its stored flows and deploy these
    Run(run::Run),
    /// Check flow files, with no node
    Validate(validate::Validate),
    /// Deploy flow files to a running node
    Deploy(OnNode<deploy::Deploy>),
    /// Show what needs attention, the disk and the flows
    Status(OnNode<status::Status>),
    /// List, start, stop, delete and roll back flows
    Flows(OnNode<flows::Flows>),
    /// List, start and stop modules
    Modules(OnNode<modules::Modules>),
    /// Look into a module's persistent queue, and take messages out
    Messages(OnNode<messages::Messages>),
    /// List, restore, delete, export and import dead letters
    Deadletters(OnNode<letters::Letters>),
    /// Show the cluster's nodes, and drain one for maintenance
    Cluster(OnNode<cluster::Cluster>),
    /// Print the latest lines of a node's log
    Logs(OnNode<logs::Logs>),
    /// Copy a node's flows, messages and archives into one file
    Backup(backup::Backup),
    /// Make a data folder from a backup
    Restore(restore::Restore),
    /// Verify a backup, or the data folder of a stopped node
    Check(check::Check),
    /// Make a user's passwordHash from a password that is typed or piped in
    HashPassword,
    /// Print the JSON Schema of flow files, for editors
    Schema,
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
}

#[derive(Args)]
struct OnNode<C: Args> {
    #[command(flatten)]
    command: C,
    #[command(flatten)]
    connection: Connection,
}

pub fn main() -> ExitCode {
    let lifted = lift_overrides(std::env::args_os()).map_err(|error| Error::Usage(error.to_string()));
    match lifted.and_then(|(words, overrides)| Arguments::parse_from(words).command.run(overrides)) {
        // Whoever closed the pipe has read all that they want.
        Ok(()) | Err(Error::ClosedPipe) => ExitCode::SUCCESS,
        Err(error) => {
            output::warn(format_args!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

impl Command {
    fn run(self, overrides: Vec<Override>) -> Result {
        match self {
            Self::Run(command) => command.run(overrides),
            Self::Validate(command) => command.run(&overrides),
            Self::Deploy(it) => it.call(&overrides, async |it, client, limits| it.run(client, &limits()?).await),
            Self::Status(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Flows(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Modules(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Messages(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Deadletters(it) => it.call(&overrides, async |it, client, limits| it.run(client, limits).await),
            Self::Cluster(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Logs(it) => it.call(&overrides, async |it, client, _| it.run(client).await),
            Self::Backup(command) => command.run(&overrides),
            Self::Restore(command) => command.run(&overrides),
            Self::Check(command) => command.run(&overrides),
            Self::HashPassword => password::run(),
            Self::Schema => output::print_json(&flow::schema(CATALOG)),
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "millrace", &mut script);
                output::write(&script)
            }
        }
    }
}

impl<C: Args> OnNode<C> {
    /// The limits are loaded only if asked for, so that faulty settings here do not bar the way to another node.
    fn call(
        self,
        overrides: &[Override],
        run: impl AsyncFnOnce(C, &Client, &dyn Fn() -> Result<Limits>) -> Result,
    ) -> Result {
        let client = self.connection.open(overrides)?;
        let limits = || Ok(self.connection.source.load(overrides)?.limits);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Error::cannot("start"))?.block_on(run(self.command, &client, &limits))
    }
}
