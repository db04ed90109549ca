//! `websocket-in`: takes WebSocket messages on the HTTP endpoint.

use schemars::JsonSchema;
use serde::Deserialize;

use super::http_in::{attach, resolve_token};
use crate::ingest::{Accepts, Options, PathPattern, Route};
use crate::message::Format;
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Profile};
use crate::settings::Unresolved;

/// Takes WebSocket connections on the node's HTTP endpoint. Each text or binary message that a
/// client sends enters the flow, in order.
///
/// A client cannot tell from a successful send, or from a pong, that a message is safe: only
/// `acknowledge` tells it that. `meta` describes the request that opened the connection.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WebsocketIn {
    /// The path, in which `+` stands for one level and a final `#` for any number of them.
    path: PathPattern,
    /// How to read each message.
    #[serde(default)]
    format: Format,
    /// A secret that each client must send as `Authorization: Bearer TOKEN` or, from a browser, as
    /// the query parameter `access_token`.
    token: Option<Unresolved>,
    /// Sends `{"acknowledged": N}` when the first N messages of the connection are safe. After a
    /// lost connection, the client sends the rest again.
    #[serde(default)]
    acknowledge: bool,
}

impl Module for WebsocketIn {
    const TYPE: &'static str = "websocket-in";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = Example {
        settings: "path: /live\nacknowledge: true",
        input: r#"A client of ws://localhost:9090/live sends {"temp_c": 21}"#,
        output: r#"That message. Once it is safe, the client gets {"acknowledged":1}"#,
    };

    fn profile(&self) -> Profile {
        let route = Route { path: self.path.clone(), accepts: Accepts::WebSocket };
        Profile { route: Some(route), ..Profile::of(Self::KIND) }
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let (token, format) = (resolve_token(self.token.as_ref(), cx)?, Some(self.format));
        attach(cx, Options { token, format, split: false, reply: self.acknowledge, timeout: Options::DEFAULT_TIMEOUT })
    }
}
