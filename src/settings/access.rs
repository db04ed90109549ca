//! What a flow may reach on its machine: variables, files and programs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use xxhash_rust::xxh3::xxh3_128;

use super::load::is_setting;
use super::{Part, Reference, Secret, Settings, Size, Unresolved, conceal, file};

/// The most that is read as a secret, certificate or key.
const LARGEST_FILE: Size = Size(1 << 20);

/// What is percent-encoded in a value that is put into a URL.
pub const URL_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("this flow may not read the variable {0}: add it to security.allowedVariables in the node's settings")]
    VariableNotAllowed(String),
    #[error("the variable {0} configures the node, so no deployed flow may read it")]
    NodeVariable(String),
    #[error("the variable {0} is not set on this node, or is not text")]
    VariableNotSet(String),
    #[error("this flow may not use {0}: add its folder to security.allowedFolders in the node's settings")]
    FolderNotAllowed(PathBuf),
    #[error("{0} belongs to the node, so no deployed flow may use it: choose another place")]
    NodeFile(PathBuf),
    #[error("this flow may not start programs: set security.allowExec in the node's settings")]
    ExecNotAllowed,
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

impl AccessError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
}

/// One module's way to variables and files. Clones share what has been read.
#[derive(Clone, Debug)]
pub struct Access(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Where relative paths start.
    base: PathBuf,
    /// None for a trusted flow.
    bounds: Option<Bounds>,
    /// A digest of each file read, by its path as written: a rotation often moves a link to another file.
    read: Mutex<BTreeMap<PathBuf, u128>>,
}

#[derive(Debug)]
struct Bounds {
    data_folder: PathBuf,
    folders: Vec<PathBuf>,
    /// Out of reach even inside an allowed folder.
    reserved: Vec<PathBuf>,
    variables: Vec<String>,
    exec: bool,
}

impl Access {
    /// A flow is `trusted` if it was deployed from the `run` command line. It may reach anything, and its
    /// relative paths start at `base`. Those of any other flow start at `files/` in the data folder.
    pub fn new(settings: &Settings, trusted: bool, base: &Path) -> Self {
        let base = if trusted { base.into() } else { settings.data_directory.join("files") };
        let bounds = (!trusted).then(|| Bounds::new(settings, &base));
        Self(Arc::new(Shared { base, bounds, read: Mutex::default() }))
    }

    /// `text` with each reference replaced by its value. A value is never searched for more references.
    pub fn resolve(&self, text: &Unresolved) -> Result<Secret, AccessError> {
        let mut resolved = String::new();
        for part in text.parts() {
            match part {
                Part::Literal(literal) => resolved.push_str(literal),
                Part::Reference(reference) => resolved.push_str(self.resolve_reference(reference)?.expose()),
            }
        }
        Ok(Secret::new(resolved))
    }

    /// As [`Self::resolve`], but a value that stands as the password or as a query's value is percent-encoded.
    pub fn resolve_in_url(&self, text: &Unresolved) -> Result<Secret, AccessError> {
        let (mut resolved, mut parts) = (String::new(), text.parts().iter().peekable());
        while let Some(part) = parts.next() {
            let value = match part {
                Part::Literal(literal) => {
                    resolved.push_str(literal);
                    continue;
                }
                Part::Reference(reference) => self.resolve_reference(reference)?,
            };
            let is_password =
                resolved.ends_with(':') && matches!(parts.peek(), Some(Part::Literal(next)) if next.starts_with('@'));
            if is_password || resolved.ends_with('=') && resolved.contains(['?', '&']) {
                resolved.extend(utf8_percent_encode(value.expose(), URL_VALUE));
            } else {
                resolved.push_str(value.expose());
            }
        }
        Ok(Secret::new(resolved))
    }

    pub fn resolve_reference(&self, reference: &Reference) -> Result<Secret, AccessError> {
        let value = match reference {
            Reference::Env(name) => {
                self.0.bounds.as_ref().map_or(Ok(()), |bounds| bounds.check_variable(name))?;
                std::env::var(name).map_err(|_| AccessError::VariableNotSet(name.clone()))?
            }
            Reference::File(path) => self.read(path)?.trim_end_matches(['\r', '\n']).to_owned(),
        };
        conceal(&value);
        Ok(Secret::new(value))
    }

    /// The place that `path` names, if the flow may use it. It need not exist yet.
    ///
    /// For a flow that is not trusted this asks the file system about each folder on the way.
    pub fn path(&self, path: &Path) -> Result<PathBuf, AccessError> {
        let joined = self.0.base.join(path);
        let Some(bounds) = &self.0.bounds else { return Ok(joined) };
        let real = real_path(&joined).map_err(AccessError::at(path))?;
        bounds.check_path(&real, path)?;
        Ok(real)
    }

    pub fn exec(&self) -> Result<(), AccessError> {
        if self.0.bounds.as_ref().is_none_or(|bounds| bounds.exec) { Ok(()) } else { Err(AccessError::ExecNotAllowed) }
    }

    /// Whether a secret or certificate file holds something else than when it was last resolved.
    /// A file that cannot be read has not changed: the old value is better than none.
    pub fn changed(&self) -> bool {
        let read = self.0.read.lock().clone();
        read.iter().any(|(path, digest)| self.fetch(path).is_ok_and(|text| xxh3_128(text.as_bytes()) != *digest))
    }

    /// Reads a small text file, and watches it for [`Self::changed`].
    pub fn read(&self, path: &Path) -> Result<String, AccessError> {
        let text = self.fetch(path)?;
        self.0.read.lock().insert(path.into(), xxh3_128(text.as_bytes()));
        Ok(text)
    }

    fn fetch(&self, path: &Path) -> Result<String, AccessError> {
        read_small(&self.path(path)?)
    }
}

impl Bounds {
    fn new(settings: &Settings, files: &Path) -> Self {
        let security = &settings.security;
        let tls = [&security.api.tls, &security.http.tls, &security.mqtt.tls].into_iter().flatten();
        let tls_files = tls.flat_map(|tls| [Some(&tls.certificate), Some(&tls.key), tls.client_ca.as_ref()]).flatten();
        let nats = settings.cluster.tls.iter().flat_map(|tls| [&tls.ca, &tls.certificate, &tls.key]);
        let tls_files = tls_files.chain(nats.chain([&settings.cluster.credentials_file]).flatten());
        Self {
            data_folder: settings.data_directory.clone(),
            folders: security.allowed_folders.iter().cloned().chain([files.into()]).collect(),
            reserved: tls_files.chain(&settings.file).cloned().chain([settings.data_directory.join("store")]).collect(),
            variables: security.allowed_variables.clone(),
            exec: security.allow_exec,
        }
    }

    fn check_variable(&self, name: &str) -> Result<(), AccessError> {
        let allows = |rule: &String| rule.strip_suffix('*').map_or(rule == name, |start| name.starts_with(start));
        if name == "MILLRACE_TOKEN" || is_setting(name) {
            Err(AccessError::NodeVariable(name.into()))
        } else if self.variables.iter().any(allows) {
            Ok(())
        } else {
            Err(AccessError::VariableNotAllowed(name.into()))
        }
    }

    fn check_path(&self, real: &Path, written: &Path) -> Result<(), AccessError> {
        let holding = |place: &PathBuf| real_path(place).ok().filter(|place| real.starts_with(place));
        let folder = self.folders.iter().filter_map(holding).max_by_key(|folder| folder.as_os_str().len());
        // Allowing the data folder, or one above it, does not open up the node's own files.
        let in_node_data =
            holding(&self.data_folder).is_some_and(|data| folder.as_ref().is_none_or(|it| data.starts_with(it)));
        // A settings file that a flow wrote would be obeyed at the next start.
        let is_settings = real.file_name().is_some_and(|name| name.eq_ignore_ascii_case(file::NAME));
        // The node's environment and memory show there as files.
        let is_process = real.starts_with("/proc");
        if in_node_data || is_settings || is_process || self.reserved.iter().any(|place| holding(place).is_some()) {
            return Err(AccessError::NodeFile(written.into()));
        }
        folder.map(drop).ok_or_else(|| AccessError::FolderNotAllowed(written.into()))
    }
}

/// Like `fs::canonicalize`, but the end of the path need not exist. A link to nothing is an error,
/// because writing through it would create a file wherever it points.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
            if real.is_symlink() {
                real = real.canonicalize()?;
            }
        }
    }
    Ok(real)
}

/// The file's text, less any byte-order mark. Refuses a pipe or a device, which could block for ever.
pub(super) fn read_small(path: &Path) -> Result<String, AccessError> {
    let read = || {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > LARGEST_FILE.0 {
            return Err(io::Error::other(format!("it is larger than {LARGEST_FILE}")));
        }
        io::read_to_string(File::open(path)?.take(LARGEST_FILE.0))
    };
    Ok(read().map_err(AccessError::at(path))?.trim_start_matches('\u{feff}').into())
}
