//! What `mqtt-in` and `mqtt-out` do alike with a remote broker.

use crate::module::{Context, Failure, SettingFault};
use crate::mqtt::client::{Dial, LinkError, Remote};

pub fn faults(remote: &Remote) -> Vec<SettingFault> {
    remote.faults().into_iter().map(|(key, reason)| SettingFault::new(&[key], reason)).collect()
}

/// The end of a module's default client id.
pub fn name(cx: &Context) -> String {
    format!("{}-{}", cx.id.flow, cx.id.key)
}

/// Gives nothing for the embedded broker.
pub fn dial(remote: &Remote, name: &str, cx: &Context) -> Result<Option<Dial>, Failure> {
    let settings = &cx.node.settings;
    let client_id = format!("millrace-{}-{name}", settings.name);
    remote.dial(&cx.access, client_id, &settings.limits).map_err(Failure::permanent)
}

pub fn away(dial: &Dial, error: LinkError) -> Failure {
    Failure::unreachable(format!("{dial}: {error}"))
}
