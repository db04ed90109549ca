//! Reads the body of a request, within a size limit and the idle timeout.

use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;

use super::Problem;
use crate::settings::{Period, Size};

#[derive(Clone, Copy, Debug)]
pub struct BodyLimits {
    pub size: Size,
    /// The setting that holds `size`, as a refusal names it.
    pub setting: &'static str,
    pub idle: Period,
}

/// After a problem, pass the response through [`close_if_unread`].
pub async fn read_body(request: &HttpRequest, payload: &mut Payload, limits: BodyLimits) -> Result<Bytes, Problem> {
    Body::begin(request, payload, limits)?.finish().await
}

/// Ends the connection after `response` if the client is still sending its body.
///
/// Once a payload is dropped, actix reads the rest of a chunked body with no limit or timeout.
/// While the payload lives it closes instead, so the response holds on to it.
pub fn close_if_unread(response: HttpResponse, payload: Payload) -> HttpResponse {
    response.map_body(|_, body| BoxBody::new(Holding { body, _payload: payload }))
}

pub(super) struct Body<'a> {
    payload: &'a mut Payload,
    limits: BodyLimits,
    declared: Option<usize>,
    read: Vec<u8>,
}

impl<'a> Body<'a> {
    /// Refuses what the headers alone rule out.
    pub fn begin(request: &HttpRequest, payload: &'a mut Payload, limits: BodyLimits) -> Result<Self, Problem> {
        let header = |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if let Some(encoding) = header(CONTENT_ENCODING).filter(|it| !it.eq_ignore_ascii_case("identity")) {
            let detail = format!("Content-Encoding {encoding:?} is not read: send the body uncompressed");
            let problem = Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported-encoding", detail);
            return Err(problem.with_header(ACCEPT_ENCODING, HeaderValue::from_static("identity")));
        }
        let declared = header(CONTENT_LENGTH).and_then(|length| length.parse().ok());
        if declared.is_some_and(|length| length > limits.size.as_usize()) {
            return Err(too_large(limits));
        }
        Ok(Self { payload, limits, declared, read: Vec::new() })
    }

    /// The most that the body can come to.
    pub fn ceiling(&self) -> usize {
        self.declared.unwrap_or(self.limits.size.as_usize())
    }

    /// Reads on until the body is over, or known to be longer than `bytes`.
    pub async fn exceeds(&mut self, bytes: usize) -> Result<bool, Problem> {
        while self.declared.unwrap_or(self.read.len()) <= bytes {
            let Some(chunk) = self.next_chunk().await? else { return Ok(false) };
            if self.read.len() + chunk.len() > self.limits.size.as_usize() {
                return Err(too_large(self.limits));
            }
            // A copy, because a chunk keeps the connection's whole read buffer alive.
            self.read.extend_from_slice(&chunk);
        }
        Ok(true)
    }

    pub async fn finish(mut self) -> Result<Bytes, Problem> {
        if self.declared != Some(self.read.len()) {
            self.exceeds(usize::MAX).await?;
        }
        Ok(self.read.into_boxed_slice().into())
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        // A body nearly always comes with its headers, and so is here after one yield, before any timer is needed.
        let mut yielded = false;
        let soon = std::future::poll_fn(|cx| match self.payload.poll_next_unpin(cx) {
            Poll::Pending if !std::mem::replace(&mut yielded, true) => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            polled => Poll::Ready(polled),
        });
        let chunk = match soon.await {
            Poll::Ready(chunk) => chunk,
            Poll::Pending => {
                let idle = self.limits.idle;
                timeout(idle.0, self.payload.next()).boxed_local().await.map_err(|_| {
                    let detail = format!("nothing more of the body came within limits.httpIdleTimeout ({idle})");
                    Problem::new(StatusCode::REQUEST_TIMEOUT, "idle-timeout", detail).closing()
                })?
            }
        };
        chunk.transpose().map_err(|error| Problem::new(StatusCode::BAD_REQUEST, "broken-body", error).closing())
    }
}

fn too_large(limits: BodyLimits) -> Problem {
    let detail = format!("the body is larger than {} ({})", limits.setting, limits.size);
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", detail).with("limit", limits.size.0).closing()
}

struct Holding {
    body: BoxBody,
    _payload: Payload,
}

impl MessageBody for Holding {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(cx)
    }
}
