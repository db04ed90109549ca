//! `millrace validate`, and the same check before a deploy.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::slice;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::output::{self, counted};
use super::source::Source;
use super::{Error, Result};
use crate::flow::{self, Diagnostics, FileError};
use crate::message::FlowId;
use crate::modules::CATALOG;
use crate::settings::{Limits, Override};

#[derive(Args)]
pub struct Validate {
    /// Flow files, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

impl Validate {
    pub fn run(self, overrides: &[Override]) -> Result {
        let files = check(&self.paths, &self.source.load(overrides)?.limits);
        // The verdict is the exit status, whoever still reads.
        _ = match self.json {
            true => output::print_json(&json!({ "items": files, "total": files.len(), "next": null })),
            false => files
                .iter()
                .filter(|file| file.valid)
                .try_for_each(|file| output::print(format!("{}: valid", file.file))),
        };
        verdict(&files)
    }
}

#[derive(Serialize)]
pub struct Checked {
    pub file: String,
    pub valid: bool,
    pub id: Option<FlowId>,
    /// A fault that has no place in the file.
    error: Option<String>,
    faults: Diagnostics,
    #[serde(skip)]
    pub text: String,
}

impl Checked {
    fn failed(file: &Path, error: Option<String>, faults: Vec<flow::Diagnostic>) -> Self {
        let file = file.display().to_string();
        Self { file, valid: false, id: None, error, faults: Diagnostics(faults), text: String::new() }
    }

    fn read(path: &Path, limits: &Limits) -> std::result::Result<Self, FileError> {
        let text = flow::read_file(path, limits)?;
        Ok(match flow::parse(&text, CATALOG, limits) {
            Ok(flow) => Self { valid: true, id: Some(flow.id), text, ..Self::failed(path, None, Vec::new()) },
            Err(Diagnostics(faults)) => Self::failed(path, None, faults),
        })
    }
}

/// Every file that `paths` name. A fault in one hides none in another.
pub fn check(paths: &[PathBuf], limits: &Limits) -> Vec<Checked> {
    let (mut files, mut usable) = (Vec::new(), Vec::new());
    for path in paths {
        match flow::find_files(slice::from_ref(path)) {
            Ok(found) if found.is_empty() => {
                let error = format!("{}: the folder holds no .yaml, .yml or .json flow file", path.display());
                files.push(Checked::failed(path, Some(error), Vec::new()));
            }
            Ok(found) => usable.extend(found),
            Err(error) => files.push(Checked::failed(path, Some(error.to_string()), Vec::new())),
        }
    }
    let mut owners = HashMap::new();
    // A file may be named by itself and through its folder, and a second look leaves it once.
    for path in flow::find_files(&usable).unwrap_or(usable) {
        let mut file = Checked::read(&path, limits)
            .unwrap_or_else(|error| Checked::failed(&path, Some(error.to_string()), Vec::new()));
        if let Some(id) = &file.id {
            let owner = owners.entry(id.clone()).or_insert_with(|| file.file.clone());
            if *owner != file.file {
                file.error = Some(format!("{}: id: {owner} has the id {id} too; give each flow its own", file.file));
                file.valid = false;
            }
        }
        files.push(file);
    }
    files
}

/// Lists the faults, and fails if there are any.
pub fn verdict(files: &[Checked]) -> Result {
    let faulty: Vec<_> = files.iter().filter(|file| !file.valid).collect();
    for file in &faulty {
        output::warn(file.error.clone().unwrap_or_else(|| file.faults.render(&file.file)));
    }
    match faulty.iter().map(|file| file.faults.0.len().max(1) as u64).sum() {
        0 => Ok(()),
        faults => {
            Err(Error::Listed(format!("{} in {}", counted(faults, "fault"), counted(faulty.len() as u64, "file"))))
        }
    }
}
