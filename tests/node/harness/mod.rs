//! What the integration tests stand on: a real node, and real peers for it to talk to.
//!
//! Everything is synchronous, stays on loopback, and ends with the test that started it. A helper panics, saying what
//! it waited for, where a test could only unwrap; the `try_` ones are for tests that kill the other side.
//!
//! ```ignore
//! let cloud = Destination::up();
//! let node = Node::with_flow(&format!("id: line\nmodules: ... url: {}", cloud.url("/readings")));
//! assert_eq!(node.post("/ingest", &json!({ "n": 1 })).status, 200);
//! assert_eq!(cloud.wait_for(1)[0].json(), json!({ "n": 1 }));
//! ```

mod api;
mod certificates;
mod destination;
mod flows;
mod listener;
mod mosquitto;
mod mqtt;
mod mqtt_versions;
mod nats;
mod node;
mod ports;
mod process;
mod program;
mod relay;
mod setup;
mod wait;

pub use api::Response;
pub use certificates::Certificates;
pub use destination::{Answer, Destination, Request};
pub use flows::{example, line, number, send};
pub use mosquitto::{Mosquitto, MosquittoSub, mosquitto_pub};
pub use mqtt::{Incoming, Message, Mqtt, Mqtt3, Mqtt5};
pub use mqtt_versions::Version;
pub use nats::Nats;
pub use node::Node;
pub use ports::{free_address, free_port};
pub use process::Process;
pub use program::{Finished, Running, libfaketime, program, run};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use setup::{BINARY, Setup, millrace};
pub use wait::{DEADLINE, eventually, eventually_eq};
