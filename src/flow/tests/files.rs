use std::fs::{self, File};

use crate::flow::{find_files, read_file};
use crate::settings::Limits;

#[test]
fn a_folder_gives_its_flow_files_in_order_and_none_twice() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let others = [".a.yaml", ".#a.yaml", "#a.yaml#", "a.yaml~", "~$a.json", "a.yaml.swp", "notes.md", "flow.txt"];
    for name in ["b.yml", "a.yaml", "c.JSON", "appsettings.json", "flow.schema.json"].into_iter().chain(others) {
        fs::write(path(name), "").unwrap();
    }
    fs::create_dir(path("d.yaml")).unwrap();
    let found = find_files(&[path("flow.txt"), folder.path().into(), path("./b.yml")]).unwrap();
    assert_eq!(found, ["flow.txt", "a.yaml", "b.yml", "c.JSON"].map(path));
    assert!(find_files(&[path("gone")]).unwrap_err().to_string().contains("gone: cannot be read"));
}

#[test]
fn a_file_in_another_encoding_is_refused_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        read_file(&file, &Limits::default()).unwrap_err().to_string()
    };
    assert!(refusal(b"\xff\xfei\0d\0").contains("UTF-16"));
    assert!(refusal(b"\0i\0d").contains("UTF-16"));
    assert!(refusal(b"id: a\nname: \xd6l").ends_with("line 2 is not UTF-8 text; save the file as UTF-8"));
}

#[test]
fn a_huge_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    File::set_len(file.as_file(), 1 << 38).unwrap();
    let refusal = read_file(&file, &Limits::default()).unwrap_err().to_string();
    assert!(refusal.ends_with("larger than limits.maxFlowFileSize (1MiB)"), "{refusal}");
}
