//! Flows and checks that many topics need.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Destination, Node, eventually};

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)
}

/// The flow `line`: `web` (`/in`) and `mqtt` (`in`) feed `out`, which posts to `destination`.
/// `settings` are more of `out`'s, as in `"retry: { max: 0 }"`.
pub fn line(destination: &Destination, settings: &str) -> String {
    let url = destination.url("/");
    format!(
        "id: line
modules:
  web: {{ type: http-in, path: /in }}
  mqtt: {{ type: mqtt-in, topic: in }}
  out: {{ type: http-request, from: [web, mqtt], url: '{url}', {settings} }}
"
    )
}

/// Posts `{"n": N}` to `/in` for each number, and expects 200.
pub fn send(node: &Node, numbers: impl IntoIterator<Item = u64>) {
    for n in numbers {
        assert_eq!(node.post("/in", &json!({ "n": n })).status, 200, "message {n}");
    }
}

pub fn number(message: &Value) -> u64 {
    message["n"].as_u64().expect("a numbered message")
}

impl Destination {
    /// The `n` of each accepted message.
    pub fn numbers(&self) -> Vec<u64> {
        self.accepted().iter().map(number).collect()
    }

    /// Waits for as many messages as `expected` has, which must then be those.
    pub fn expect_numbers(&self, expected: impl IntoIterator<Item = u64>) {
        let expected: Vec<_> = expected.into_iter().collect();
        eventually("the destination has every message", || self.numbers().len() >= expected.len());
        assert_eq!(self.numbers(), expected);
    }
}
