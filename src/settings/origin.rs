//! Keeps other people's web pages from using a visitor's browser to reach the node.

use url::{Host, Url};

use super::Settings;
use super::node::host_name;

/// Whether to serve a request or WebSocket with this `Origin` and `Host`. Only browsers send an
/// `Origin`, so a request without one needs no check.
///
/// That the two agree is not enough, because the owner of any domain can point it at the node
/// (DNS rebinding). The name must also be one that no stranger controls.
pub fn origin_allowed(origin: &str, host: &str, settings: &Settings) -> bool {
    if settings.security.allowed_origins.iter().any(|listed| listed == "*") {
        return true;
    }
    let Some(page) = parse_origin(origin) else { return false };
    let same = |other: Url| other.origin() == page.origin();
    listed(settings).any(same)
        || parse_origin(&format!("{}://{host}", page.scheme())).is_some_and(same) && names_this_node(host, settings)
}

/// Whether a `Host` header holds an IP address, or a name that the operator chose.
pub(super) fn names_this_node(host: &str, settings: &Settings) -> bool {
    let Some(url) = parse_origin(&format!("http://{host}")) else { return false };
    let Some(Host::Domain(name)) = url.host() else { return true };
    let bare = name.strip_suffix(".local").unwrap_or(name);
    name == "localhost"
        || bare.eq_ignore_ascii_case(&settings.name)
        || bare.eq_ignore_ascii_case(&host_name())
        || settings.security.allowed_origins.iter().any(|listed| listed == "*")
        || listed(settings).any(|listed| listed.host() == url.host())
}

fn listed(settings: &Settings) -> impl Iterator<Item = Url> {
    settings.security.allowed_origins.iter().filter_map(|origin| parse_origin(origin))
}

/// A scheme, a host and perhaps a port, and nothing more.
pub(super) fn parse_origin(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization())).then_some(url)
}
