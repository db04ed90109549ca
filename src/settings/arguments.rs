//! Settings on the command line. Their names are open-ended, so clap cannot know them.

use std::ffi::OsString;

use super::SettingsError;

/// A setting's key, such as `NodeConfiguration:Logging:Level`, and its value.
pub type Override = (String, String);

/// Takes `--NodeConfiguration:KEY VALUE` out of the arguments, and returns the others and those.
/// The value may also follow `=` or a comma.
pub fn lift_overrides(
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<(Vec<OsString>, Vec<Override>), SettingsError> {
    let (mut others, mut overrides) = (Vec::new(), Vec::new());
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let named = argument.to_str().and_then(|text| text.strip_prefix("--"));
        let Some(setting) = named.filter(|text| text.to_ascii_lowercase().starts_with("nodeconfiguration")) else {
            let ends_options = argument == "--";
            others.push(argument);
            if ends_options {
                others.extend(&mut arguments);
            }
            continue;
        };
        let (key, rest) = setting.split_at(setting.find(['=', ',', ' ']).unwrap_or(setting.len()));
        let attached = rest.strip_prefix('=').or(Some(rest.trim_start_matches([',', ' '])).filter(|it| !it.is_empty()));
        let value = attached
            .map(str::to_owned)
            .or_else(|| arguments.find(|next| next != ",")?.into_string().ok().filter(|next| !next.starts_with("--")));
        overrides.push((key.to_owned(), value.ok_or_else(|| SettingsError::NoValue(key.into()))?));
    }
    Ok((others, overrides))
}
