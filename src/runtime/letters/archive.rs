//! The files that expired dead letters go to: `archive/FLOW-20270102.ndjson`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::LetterLine;
use crate::message::FlowId;
use crate::store::{ARCHIVE, sync_name};

/// Writes as many of the lines as fit in `room`, which it lowers. Gives their number once they are synced.
pub fn append(
    data_folder: &Path,
    flow: &FlowId,
    lines: impl Iterator<Item = LetterLine>,
    room: &mut u64,
) -> io::Result<usize> {
    let folder = data_folder.join(ARCHIVE);
    fs::create_dir_all(&folder)?;
    let path = folder.join(format!("{flow}-{}.ndjson", chrono::Local::now().format("%Y%m%d")));
    let mut file = File::options().read(true).append(true).create(true).open(&path)?;
    let (length, mut last, mut text) = (file.metadata()?.len(), [b'\n'], Vec::new());
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    // A crash may have cut the last line short. Its letter is still in the store, and is written again here.
    if last != [b'\n'] {
        text.push(b'\n');
    }
    let mut count = 0;
    for line in lines {
        let json = serde_json::to_vec(&line)?;
        let Some(left) = room.checked_sub(json.len() as u64 + 1) else { break };
        (*room, count) = (left, count + 1);
        text.extend_from_slice(&json);
        text.push(b'\n');
    }
    file.write_all(&text).inspect_err(|_| drop(file.set_len(length)))?;
    file.sync_all()?;
    sync_name(&path).and(sync_name(&folder)).map_err(io::Error::other)?;
    Ok(count)
}
