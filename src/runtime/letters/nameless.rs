//! A salvage can find a queue's messages and not its name. They are written out for `deadletters import`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::ControlFlow;

use super::LetterLine;
use crate::message::{ModuleId, Timestamp};
use crate::runtime::host::decode;
use crate::store::{DAMAGED, DeadLetter, NAMELESS, Queue, Store, sync_name};

pub async fn write_out(store: &Store) {
    for queue in store.queues(NAMELESS) {
        if let Err(error) = write_one(store, queue).await {
            log::error!("Messages whose module is unknown stay in the store until the next start: {error}");
        }
    }
}

async fn write_one(store: &Store, queue: Queue) -> Result<(), Box<dyn std::error::Error>> {
    let path = store.folder().join(DAMAGED).join(format!("messages-{}.ndjson", queue.id()));
    let (module, mut file): (ModuleId, _) = ("unknown.unknown".parse()?, BufWriter::new(File::create(&path)?));
    let mut written = Ok(());
    let mut write = |id, letter| {
        written = serde_json::to_writer(&mut file, &LetterLine::new(&module, id, letter))
            .map_err(Into::into)
            .and_then(|()| file.write_all(b"\n"));
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let (reason, time) = ("Salvaged from a damaged store", Timestamp::now());
    store.read(|view| {
        view.letters(&queue, 0, &mut write)?;
        view.records(&queue, 0, |seq, record| {
            write(seq, DeadLetter { message: decode(record), reason: reason.into(), attempts: 0, time })
        })
    })?;
    written?;
    file.into_inner()?.sync_all()?;
    sync_name(&path)?;
    let (state, path) = (queue.state(), path.display());
    let count = state.len + state.letters;
    log::error!(
        "{count} messages are intact, but their module is unknown. Use `millrace deadletters import --into` on {path}"
    );
    Ok(store.write(move |txn| txn.delete_queue(&queue)).await?)
}
