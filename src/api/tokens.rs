//! The tokens that open the API.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::settings::{ApiToken, Secret, Settings, conceal};

const FILE: &str = "api-token";

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the API token in {path}: {source}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot write an API token to {path}: {source}. Make the folder writable, or set apiToken")]
    Unwritable { path: PathBuf, source: io::Error },
}

/// What a route asks for, or what a token grants. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    None,
    Read,
    Change,
}

pub struct Tokens(Vec<ApiToken>);

impl Tokens {
    pub fn load(settings: &Settings) -> Result<Self, TokenError> {
        let folder = &settings.data_directory;
        let token = match &settings.api_token {
            Some(token) => token.clone(),
            None => stored_token(folder)?.map_or_else(|| generate(folder), Ok)?,
        };
        conceal(token.expose());
        let others = settings.security.api_tokens.iter().cloned();
        Ok(Self(others.chain([ApiToken { token, read_only: false }]).collect()))
    }

    /// Every token is compared, so the time taken does not tell which one matched.
    pub fn grant(&self, offered: &str) -> Right {
        let matching = self.0.iter().filter(|known| known.token.matches(offered));
        matching.map(|known| if known.read_only { Right::Read } else { Right::Change }).max().unwrap_or(Right::None)
    }
}

/// The token that a node with no `apiToken` keeps in its data folder.
pub fn stored_token(data_folder: &Path) -> Result<Option<Secret>, TokenError> {
    let path = data_folder.join(FILE);
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim()).filter(|it| !it.is_empty()).map(Secret::new)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(TokenError::Unreadable { path, source }),
    }
}

/// The file appears whole or not at all, so that a power cut cannot leave a short token.
fn generate(data_folder: &Path) -> Result<Secret, TokenError> {
    let path = data_folder.join(FILE);
    let draft = path.with_extension("new");
    let write = || {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        // Hexadecimal, so that it never starts with a dash and looks like an option.
        let token: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        // A file that is left over would keep its own mode.
        _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        writeln!(file, "{token}")?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(data_folder)?.sync_all()?;
        Ok(Secret::new(token))
    };
    write().map_err(|source| TokenError::Unwritable { path, source })
}
