//! The options that say where a node's settings come from.

use std::path::PathBuf;

use clap::Args;

use super::{Error, Result};
use crate::settings::{Override, Settings};

#[derive(Args)]
#[command(next_help_heading = "Node")]
pub struct Source {
    /// The settings file [default: appsettings.json, here or in config/]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The data folder [default: data]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub data: Option<PathBuf>,
}

impl Source {
    pub fn load(&self, overrides: &[Override]) -> Result<Settings> {
        let mut overrides = overrides.to_vec();
        if let Some(folder) = &self.data {
            let folder = folder.to_str().ok_or_else(|| Error::Usage("the path after --data must be UTF-8".into()))?;
            overrides.push(("dataDirectory".into(), folder.into()));
        }
        Ok(Settings::load(self.config.as_deref(), &overrides)?)
    }
}
