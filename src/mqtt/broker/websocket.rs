//! MQTT over WebSocket, as a stream of bytes: a packet may span binary messages, or share one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::listen::Stream;
use crate::mqtt::packet::largest_packet;
use crate::settings::{Settings, origin_allowed};

/// The most bytes in one message of ours.
const MESSAGE: usize = 64 << 10;

pub struct WebSocket {
    socket: WebSocketStream<Stream>,
    unread: Bytes,
}

pub async fn accept(stream: Stream, settings: &Settings) -> io::Result<WebSocket> {
    let largest = Some(largest_packet(&settings.limits).max(1 << 20));
    let config = WebSocketConfig::default()
        .read_buffer_size(8 << 10)
        .write_buffer_size(0)
        .max_message_size(largest)
        .max_frame_size(largest);
    let socket = tokio_tungstenite::accept_hdr_async_with_config(stream, Handshake(settings), Some(config)).await;
    Ok(WebSocket { socket: socket.map_err(io::Error::other)?, unread: Bytes::new() })
}

struct Handshake<'a>(&'a Settings);

impl Callback for Handshake<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let values = |name| request.headers().get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
        let host = values(header::HOST).next().unwrap_or_default();
        if !values(header::ORIGIN).all(|origin| origin_allowed(origin, host, self.0)) {
            let mut refusal = ErrorResponse::new(Some("This page's origin is not in security.allowedOrigins\n".into()));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            return Err(refusal);
        }
        if values(header::SEC_WEBSOCKET_PROTOCOL).flat_map(|list| list.split(',')).any(|it| it.trim() == "mqtt") {
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mqtt"));
        }
        Ok(response)
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => return Poll::Ready(Err(io::Error::other("MQTT needs binary messages"))),
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                Some(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let length = bytes.len().min(MESSAGE);
        let sent = self.socket.start_send_unpin(Message::Binary(Bytes::copy_from_slice(&bytes[..length])));
        Poll::Ready(sent.map(|()| length).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
