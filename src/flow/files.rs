//! Finds and reads flow files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::settings::{Limits, Size};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{}: cannot be read: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: {fault}", path.display())]
    Content { path: PathBuf, fault: ContentFault },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ContentFault {
    #[error("the file is larger than limits.maxFlowFileSize ({0})")]
    TooLarge(Size),
    #[error("the file is UTF-16, or is not text; save it as UTF-8")]
    Utf16,
    #[error("line {0} is not UTF-8 text; save the file as UTF-8")]
    NotUtf8(usize),
}

/// The files among `paths`, and the flow files directly inside its folders, by name. None comes twice.
pub fn find_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, FileError> {
    let mut files = Vec::new();
    for path in paths {
        if !fs::metadata(path).map_err(unreadable(path))?.is_dir() {
            files.push(path.clone());
            continue;
        }
        let listing = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut inside: Vec<PathBuf> = listing.map_err(unreadable(path))?;
        inside.retain(|file| is_flow_file(file) && !file.is_dir());
        inside.sort();
        files.append(&mut inside);
    }
    let mut seen = HashSet::default();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

/// Editors mark their locks and backups with a first character, or with another extension.
fn is_flow_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_settings = name.starts_with("appsettings.") && name.ends_with(".json");
    let is_schema = name == "schema.json" || name.ends_with(".schema.json");
    [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension))
        && !name.starts_with(['.', '#', '~'])
        && !is_settings
        && !is_schema
}

/// The text of a flow file. No more than `limits.maxFlowFileSize` of it is ever read.
pub fn read_file(path: impl AsRef<Path>, limits: &Limits) -> Result<String, FileError> {
    let path = path.as_ref();
    let mut bytes = Vec::new();
    let most = limits.max_flow_file_size.0 + 1;
    File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)).map_err(unreadable(path))?;
    decode(&bytes, limits).map(Into::into).map_err(|fault| FileError::Content { path: path.into(), fault })
}

/// The bytes of a flow file as text.
pub fn decode<'a>(bytes: &'a [u8], limits: &Limits) -> Result<&'a str, ContentFault> {
    if bytes.len() > limits.max_flow_file_size.as_usize() {
        return Err(ContentFault::TooLarge(limits.max_flow_file_size));
    }
    // UTF-16 writes each ASCII character with a zero byte, which no YAML or JSON contains.
    if bytes.contains(&0) {
        return Err(ContentFault::Utf16);
    }
    str::from_utf8(bytes)
        .map_err(|error| ContentFault::NotUtf8(bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count()))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> FileError {
    move |source| FileError::Unreadable { path: path.into(), source }
}
