//! Lays the file, the environment and the arguments over the defaults.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use config::{Config, ConfigError};

use super::keys::{self, Assignment, Reader};
use super::{Endpoint, Override, Settings, Unguarded, file};

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read the settings in {path}: {source}")]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("{path} is not valid JSON: {source}")]
    Syntax { path: PathBuf, source: serde_json::Error },
    #[error("{origin}: unknown setting {key}: {advice}")]
    UnknownKey { origin: String, key: String, advice: String },
    #[error("{origin}: {key}: {reason}")]
    Invalid { origin: String, key: String, reason: String },
    #[error("--{0} needs a value: write --{0}=VALUE")]
    NoValue(String),
    #[error(transparent)]
    Unguarded(#[from] Unguarded),
}

/// Whether an environment variable is one of the node's settings.
pub(super) fn is_setting(variable: &str) -> bool {
    let name = variable.to_ascii_lowercase();
    name.strip_prefix("nodeconfiguration").is_some_and(|rest| rest.starts_with(['_', ':']))
}

impl Settings {
    /// `overrides` beat the environment, which beats the file, which beats the defaults. Their keys
    /// may leave out `NodeConfiguration:`. Unless the file is named, it is `appsettings.json` in the
    /// working folder or in `config/`, if there is one.
    pub fn load(config_file: Option<&Path>, overrides: &[Override]) -> Result<Self, SettingsError> {
        Self::layer(config_file.map(Path::to_owned).or_else(file::find), std::env::vars_os(), overrides)
    }

    pub(super) fn layer(
        path: Option<PathBuf>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        overrides: &[Override],
    ) -> Result<Self, SettingsError> {
        let root = &keys::schema();
        let found = &mut Vec::new();
        if let Some(path) = &path {
            Reader { root, origin: path.display().to_string(), found }.file(&file::read(path)?)?;
        }
        // In order of name, a whole list or section comes before changes to its parts.
        let named = environment.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let variables: BTreeMap<_, _> = named
            .filter(|(name, _)| is_setting(name))
            .map(|(name, value)| ((name.to_lowercase(), name), value))
            .collect();
        for ((_, name), value) in variables {
            Reader { root, origin: format!("the variable {name}"), found }.text(&name, &value.to_string_lossy())?;
        }
        for (key, value) in overrides {
            Reader { root, origin: "the command line".into(), found }.text(key, value)?;
        }

        let mut settings = Self { file: path, ..merge(found)? };
        settings
            .resolve_tokens()
            .and_then(|()| settings.check())
            .map_err(|(key, reason)| invalid(found, key, reason))?;
        for endpoint in Endpoint::ALL {
            settings.listener(endpoint)?;
        }
        Ok(settings)
    }
}

fn merge(assignments: &[Assignment]) -> Result<Settings, SettingsError> {
    let layers = assignments.iter().cloned().fold(Config::builder(), |layers, next| layers.add_source(next));
    let merged = layers.build().map_err(|error| invalid(assignments, keys::SECTION.into(), reason(error)))?;
    serde_path_to_error::deserialize(merged)
        .map_err(|error| invalid(assignments, error.path().to_string(), reason(error.into_inner())))
}

/// The error without the config crate's own words on where it is.
fn reason(error: ConfigError) -> String {
    match error {
        ConfigError::At { error, .. } => reason(*error),
        ConfigError::NotFound(key) => format!("{} is missing", key.rsplit('.').next().unwrap_or(&key)),
        other => other.to_string(),
    }
}

/// Blames the last source to have set `key`, or failing that a part or a neighbour of it.
fn invalid(assignments: &[Assignment], key: String, reason: String) -> SettingsError {
    let shared = |it: &&Assignment| it.key.bytes().zip(key.bytes()).take_while(|(a, b)| a == b).count();
    let origin = assignments.iter().max_by_key(shared).map_or("the defaults", |it| &it.origin).to_owned();
    SettingsError::Invalid { origin, key, reason }
}
