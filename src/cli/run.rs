//! `millrace run`.

use std::path::PathBuf;

use clap::Args;

use super::Result;
use super::pointer::Pointer;
use super::source::Source;
use crate::node::{self, Options};
use crate::settings::Override;

const SETTINGS: &str = "Any setting can be given as --NodeConfiguration:KEY VALUE, which beats the variable \
    NodeConfiguration__KEY, which beats the settings file.";

#[derive(Args)]
#[command(after_help = SETTINGS)]
pub struct Run {
    /// Flow files, or folders of them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Deploy a file again whenever it changes
    #[arg(long, requires = "paths")]
    watch: bool,
    #[command(flatten)]
    source: Source,
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Where the API listens [default: 127.0.0.1:9191]
    #[arg(long, value_name = "ADDRESS")]
    api: Option<String>,
    /// Where flows take HTTP [default: 127.0.0.1:9090]
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// Where the MQTT broker listens [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDRESS")]
    mqtt: Option<String>,
    /// The NATS servers of the cluster to join, as nats://a:4222,nats://b:4222
    #[arg(long, value_name = "URLS")]
    cluster: Option<String>,
}

impl Run {
    pub fn run(self, mut overrides: Vec<Override>) -> Result {
        let flags = [
            ("name", self.name),
            ("apiAddress", self.api),
            ("httpAddress", self.http),
            ("mqttAddress", self.mqtt),
            ("cluster:url", self.cluster),
        ];
        overrides.extend(flags.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
        let settings = self.source.load(&overrides)?;
        let _pointer = Pointer::leave(&settings);
        Ok(node::run(settings, Options { paths: self.paths, watch: self.watch })?)
    }
}
