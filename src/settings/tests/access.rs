use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::settings::*;

/// A folder with the node's `data`, and the folders `shared`, which flows may use, and `private`.
struct Machine {
    root: PathBuf,
    settings: Settings,
    _folder: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["data/files", "data/store", "shared", "private"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let mut settings = Settings { data_directory: root.join("data"), ..Settings::default() };
        settings.security.allowed_folders.push(root.join("shared"));
        Self { root, settings, _folder: folder }
    }

    fn access(&self, trusted: bool) -> Access {
        Access::new(&self.settings, trusted, &self.root.join("private"))
    }

    fn deployed_path(&self, path: &str) -> Result<PathBuf, AccessError> {
        self.access(false).path(&self.root.join(path))
    }
}

fn resolve(access: &Access, text: &str) -> Result<String, AccessError> {
    access.resolve(&text.parse().unwrap()).map(|secret| secret.expose().into())
}

#[test]
fn relative_paths_start_at_files_or_beside_a_trusted_flow() {
    let machine = Machine::new();
    let path = Path::new("not/yet/there.csv");
    assert_eq!(machine.access(false).path(path).unwrap(), machine.root.join("data/files").join(path));
    assert_eq!(machine.access(true).path(path).unwrap(), machine.root.join("private").join(path));
}

#[test]
fn a_deployed_flow_stays_inside_its_folders() {
    let machine = Machine::new();
    symlink(machine.root.join("private"), machine.root.join("shared/link")).unwrap();
    symlink(machine.root.join("private/absent"), machine.root.join("shared/dangling")).unwrap();
    symlink(machine.root.join("shared"), machine.root.join("alias")).unwrap();
    for inside in ["shared/a", "shared/absent/../a", "alias/a"] {
        assert_eq!(machine.deployed_path(inside).unwrap(), machine.root.join("shared/a"));
    }
    for outside in ["private/a", "shared-too/a", "shared/../private/a", "shared/absent/../link/a", "shared/link/../a"] {
        assert!(matches!(machine.deployed_path(outside), Err(AccessError::FolderNotAllowed(_))), "{outside}");
    }
    assert!(machine.deployed_path("shared/dangling").is_err());
}

#[test]
fn the_files_of_the_node_are_out_of_reach_even_in_an_allowed_folder() {
    let mut machine = Machine::new();
    let root = machine.root.clone();
    machine.settings.security.allowed_folders =
        vec![root.clone(), root.join("data"), root.join("data/store"), root.join("data/out")];
    machine.settings.file = Some(root.join("node.json"));
    machine.settings.security.api.tls =
        Some(ServerTls { certificate: root.join("c.pem"), key: root.join("k.pem"), client_ca: None });
    for own in
        ["data/store/data.mdb", "data/token", "data/files/../logs/a", "node.json", "k.pem", "config/appsettings.json"]
    {
        assert!(matches!(machine.deployed_path(own), Err(AccessError::NodeFile(_))), "{own}");
    }
    for free in ["data/files/a", "data/out/a", "private/a"] {
        assert_eq!(machine.deployed_path(free).unwrap(), root.join(free));
    }
}

#[test]
fn variables_and_programs_need_an_allowance_unless_the_flow_is_trusted() {
    // Cargo sets this variable for tests.
    let (text, value) = ("<${env:CARGO_PKG_DESCRIPTION}>", concat!("<", env!("CARGO_PKG_DESCRIPTION"), ">"));
    let mut machine = Machine::new();
    assert_eq!(resolve(&machine.access(true), text).unwrap(), value);
    assert_eq!(redact(value), "<***>");
    assert!(machine.access(true).exec().is_ok() && machine.access(false).exec().is_err());
    for (rule, allowed) in [("CARGO_PKG", false), ("CARGO_PKG_*", true), ("CARGO_PKG_DESCRIPTION", true), ("*", true)] {
        machine.settings.security.allowed_variables = vec![rule.into()];
        assert_eq!(resolve(&machine.access(false), text).is_ok(), allowed, "{rule}");
    }
    for own in ["${env:NodeConfiguration__ApiToken}", "${env:MILLRACE_TOKEN}"] {
        assert!(matches!(resolve(&machine.access(false), own), Err(AccessError::NodeVariable(_))));
    }
    assert!(matches!(resolve(&machine.access(false), "${env:NO_SUCH_VARIABLE}"), Err(AccessError::VariableNotSet(_))));
}

#[test]
fn a_secret_file_loses_its_mark_and_line_end_and_is_not_searched_for_references() {
    let machine = Machine::new();
    fs::write(machine.root.join("data/files/key"), "\u{feff} pass ${env:HOME} \r\n").unwrap();
    assert_eq!(resolve(&machine.access(false), "${file:key}").unwrap(), " pass ${env:HOME} ");
}

#[test]
fn a_folder_or_a_huge_file_is_no_secret() {
    let machine = Machine::new();
    fs::File::create(machine.root.join("private/huge")).unwrap().set_len(2 << 20).unwrap();
    let error = |text| resolve(&machine.access(true), text).unwrap_err().to_string();
    assert!(error("${file:huge}").ends_with("larger than 1MiB"));
    assert!(error("${file:.}").ends_with("not a regular file"));
}

#[test]
fn a_rotated_secret_counts_as_changed_until_it_is_resolved_again() {
    let machine = Machine::new();
    let (access, file) = (machine.access(true), machine.root.join("private/key"));
    fs::write(&file, "first-secret").unwrap();
    resolve(&access, "${file:key}").unwrap();
    fs::remove_file(&file).unwrap();
    assert!(!access.changed());
    fs::write(&file, "first-secret").unwrap();
    assert!(!access.changed());
    fs::write(&file, "other-secret").unwrap();
    assert!(access.changed());
    assert_eq!(resolve(&access, "${file:key}").unwrap(), "other-secret");
    assert!(!access.changed());
}
