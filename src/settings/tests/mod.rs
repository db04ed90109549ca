mod access;
mod guards;
mod loading;
mod text;
mod tls;

use super::{Settings, SettingsError};

/// Loads a file of `contents` under these variables and arguments.
fn layered(contents: &str, variables: &[(&str, &str)], arguments: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("appsettings.json");
    std::fs::write(&path, contents).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    let arguments: Vec<_> = arguments.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Settings::layer(Some(path), variables, &arguments).map(|settings| Settings { file: None, ..settings })
}

/// Loads a file whose `nodeConfiguration` is `section`.
fn configured(section: serde_json::Value) -> Result<Settings, SettingsError> {
    layered(&serde_json::json!({ "nodeConfiguration": section }).to_string(), &[], &[])
}
