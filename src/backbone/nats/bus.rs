//! The bus on core NATS.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::feed::soon;
use super::link::Link;
use crate::backbone::{BackboneError, Bus, Key, Request, Result};

impl Link {
    fn subject(&self, address: &Key, payload: usize) -> Result<String> {
        BackboneError::unless_within(payload, self.shared.max_payload())?;
        Ok(["millrace.", &self.shared.cluster, ".bus.", address.encoded()?].concat())
    }
}

impl Bus for Link {
    fn serve<'a>(&'a self, address: &'a Key) -> BoxFuture<'a, Result<BoxStream<'static, Request>>> {
        Box::pin(async move {
            let messages = soon(self.shared.connected()?.subscribe(self.subject(address, 0)?)).await?;
            let link = self.clone();
            let request = move |message: async_nats::Message| {
                let respond = message.reply.map(|inbox| {
                    let link = link.clone();
                    Box::new(move |answer| {
                        Box::pin(async move {
                            if let Ok(client) = link.shared.connected() {
                                drop(soon(client.publish(inbox, answer)).await);
                            }
                        }) as BoxFuture<'static, ()>
                    }) as _
                });
                Request { payload: message.payload, respond }
            };
            Ok(messages.map(request).boxed())
        })
    }

    fn request<'a>(&'a self, address: &'a Key, payload: Bytes, timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let subject = self.subject(address, payload.len())?;
            self.shared.send(subject, async_nats::Request::new().payload(payload), timeout).await
        })
    }

    fn broadcast<'a>(&'a self, address: &'a Key, payload: Bytes) -> BoxFuture<'a, Result<()>> {
        Box::pin(
            async move { soon(self.shared.connected()?.publish(self.subject(address, payload.len())?, payload)).await },
        )
    }

    fn max_payload(&self) -> usize {
        self.shared.max_payload()
    }
}
