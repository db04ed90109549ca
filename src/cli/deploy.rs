//! `millrace deploy`.

use std::path::PathBuf;

use clap::Args;
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::error::Refusal;
use super::output::{self, counted};
use super::{Error, Result, flows, validate};
use crate::settings::Limits;

#[derive(Args)]
pub struct Deploy {
    /// Flow files, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Delete the queued messages, dead letters and state of modules that are gone
    #[arg(long)]
    discard: bool,
    /// Deploy to every node of the cluster, present and future
    #[arg(long)]
    cluster: bool,
}

impl Deploy {
    /// Deploys nothing unless every file is valid. A flow that the node refuses holds up no other.
    pub async fn run(self, client: &Client, limits: &Limits) -> Result {
        let files = validate::check(&self.paths, limits);
        validate::verdict(&files).map_err(|faults| Error::Listed(format!("{faults}, so nothing was deployed")))?;
        let (mut deployed, mut refused) = (Vec::new(), 0);
        for (id, file) in files.iter().filter_map(|file| Some((file.id.as_ref()?, file))) {
            let request = client
                .request(Method::PUT, &format!("flows/{id}"))
                .query(&[("discard", self.discard), ("cluster", self.cluster)]);
            let request = request.header("content-type", "application/yaml").body(file.text.clone());
            match client.call::<Value>(request).await {
                Ok(answer) if client.json => deployed.push(answer),
                // The other files are deployed whether or not anyone still reads.
                Ok(answer) => _ = output::print(flows::deployed(client.read(&answer)?)),
                Err(Error::Refused(refusal)) => {
                    refused += 1;
                    output::warn(match refusal {
                        Refusal { faults: Some(faults), .. } => faults.render(&file.file),
                        other => format!("{}: {other}", file.file),
                    });
                }
                Err(other) => return Err(other),
            }
        }
        let printed = match client.json {
            true => output::print_json(&json!({ "items": deployed, "total": deployed.len(), "next": null })),
            false => Ok(()),
        };
        if refused == 0 {
            printed
        } else {
            Err(Error::Listed(format!("the node refused {}", counted(refused, "flow"))))
        }
    }
}
