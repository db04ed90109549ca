//! Deploys the files on the `run` command line, and again as they change.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::NodeError;
use crate::event::Initiator;
use crate::flow;
use crate::message::FlowId;
use crate::runtime::{Draft, Runtime, RuntimeError};

/// Editors save in several steps, and a half-written file may be a valid flow with modules missing.
const QUIET: Duration = Duration::from_millis(200);
/// A folder that is never quiet is still read, after this many waits.
const MOST_WAITS: usize = 10;

pub struct FlowFiles {
    paths: Vec<PathBuf>,
    /// Each file's text, or why it could not be read, when last seen.
    seen: HashMap<PathBuf, Result<String, String>>,
    owners: HashMap<FlowId, PathBuf>,
    touched: Arc<Notify>,
    _watcher: Option<RecommendedWatcher>,
}

impl FlowFiles {
    pub fn new(paths: Vec<PathBuf>, watch: bool) -> Result<Self, NodeError> {
        flow::find_files(&paths)?;
        let touched = Arc::new(Notify::new());
        let watcher = watch.then(|| watcher(&paths, touched.clone())).transpose()?;
        Ok(Self { paths, seen: HashMap::new(), owners: HashMap::new(), touched, _watcher: watcher })
    }

    /// Never ends. A flow whose file is removed keeps running: only `flows delete` deletes one.
    pub async fn follow(&mut self, runtime: &Runtime) {
        loop {
            self.touched.notified().await;
            for _ in 0..MOST_WAITS {
                if timeout(QUIET, self.touched.notified()).await.is_err() {
                    break;
                }
            }
            self.deploy_changed(runtime).await;
        }
    }

    /// Logs what is wrong with a file and goes on to the next. Says whether all was well.
    pub async fn deploy_changed(&mut self, runtime: &Runtime) -> bool {
        let files: Vec<_> =
            self.paths.iter().flat_map(|path| flow::find_files(std::slice::from_ref(path))).flatten().collect();
        let present: HashSet<_> = files.iter().collect();
        self.seen.retain(|file, _| present.contains(file));
        self.owners.retain(|_, file| present.contains(file));
        let mut all_well = true;
        for file in files {
            let text =
                flow::read_file(&file, &runtime.parts().services.settings.limits).map_err(|error| error.to_string());
            if self.seen.insert(file.clone(), text.clone()).as_ref() == Some(&text) {
                continue;
            }
            let deployed = match text {
                Ok(text) => self.deploy(runtime, &file, text).await,
                Err(fault) => Err(fault),
            };
            if let Err(faults) = deployed {
                faults.lines().for_each(|fault| log::error!("{fault}"));
                all_well = false;
            }
        }
        all_well
    }

    async fn deploy(&mut self, runtime: &Runtime, file: &Path, text: String) -> Result<(), String> {
        let located = |error: RuntimeError| match error {
            RuntimeError::Invalid(faults) => faults.render(file.display()),
            error => format!("{}: not deployed: {error}", file.display()),
        };
        let flow = runtime.check(&text).map_err(located)?;
        self.owners.retain(|_, owner| owner.as_os_str() != file.as_os_str());
        let owner = self.owners.entry(flow.id.clone()).or_insert_with(|| file.into());
        if owner != file {
            return Err(format!("{}: not deployed: {} has the id {} too", file.display(), owner.display(), flow.id));
        }
        let folder = folder_of(file).canonicalize().map_err(|error| format!("{}: {error}", file.display()))?;
        let draft = Draft { flow, text, by: Initiator::Local, trusted_folder: Some(folder), discard: false };
        runtime.deploy_draft(draft).await.map(drop).map_err(located)
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Watches folders and not files, because editors replace a file instead of writing to it.
fn watcher(paths: &[PathBuf], touched: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            touched.notify_one();
        }
    })?;
    for path in paths {
        watcher.watch(if path.is_dir() { path } else { folder_of(path) }, RecursiveMode::NonRecursive)?;
    }
    Ok(watcher)
}
