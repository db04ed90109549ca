//! A backup of the running node, streamed as it is made.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use schemars::{SchemaGenerator, json_schema};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::api::Code;
use crate::api::body::{Answer, Content};
use crate::api::route::{Call, Result};
use crate::store;

const MEDIA_TYPE: &str = "application/octet-stream";
const PIECES_AHEAD: usize = 4;

/// After an error the body is left unfinished, so a client cannot take a part for the whole.
pub struct Backup(LocalBoxStream<'static, Result<Bytes>>);

impl Answer for Backup {
    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().content_type(MEDIA_TYPE).streaming(self.0)
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        vec![(MEDIA_TYPE, json_schema!({ "description": "A file for `millrace restore`." }))]
    }
}

/// Gives up on a client that stops reading, because the store's file grows for as long as a backup lasts.
struct Pipe {
    pieces: mpsc::Sender<Result<Bytes>>,
    idle: Duration,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(self.pieces.send_timeout(Ok(Bytes::copy_from_slice(bytes)), self.idle));
        // A buffer in front of this tries once more when it is dropped.
        sent.inspect_err(|_| self.idle = Duration::ZERO)
            .map(|()| bytes.len())
            .map_err(|_| io::Error::new(ErrorKind::BrokenPipe, "the client stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn stream(Call { api, .. }: Call) -> Result<Backup> {
    let (pieces, mut received) = mpsc::channel(PIECES_AHEAD);
    let (store, pipe) =
        (api.runtime().parts().store.clone(), Pipe { pieces, idle: api.settings().limits.http_idle_timeout.0 });
    let made = tokio::task::spawn_blocking(move || {
        let made = store::backup(&store, pipe, |_| {});
        made.inspect_err(|error| log::warn!("A backup failed: {error}")).map_err(|it| Code::StoreFailed.because(it))
    });
    let end = stream::once(async { made.await?.map(|_| Bytes::new()) });
    Ok(Backup(stream::poll_fn(move |context| received.poll_recv(context)).chain(end).boxed_local()))
}
