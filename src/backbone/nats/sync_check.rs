//! Whether the servers sync every write, which only their monitoring endpoint shows.

use std::path::Path;

use futures_util::future::join_all;
use serde_json::Value;

use super::link::DEADLINE;
use crate::backbone::Durability;
use crate::settings::{Access, Settings, tls};

pub(super) async fn durability(settings: &Settings) -> Durability {
    let urls = &settings.cluster.monitor_urls;
    let Some(client) = (!urls.is_empty()).then(|| client(settings)).flatten() else { return Durability::Unknown };
    let answers = join_all(urls.iter().map(|url| syncs_always(&client, url))).await;
    if answers.contains(&Some(false)) {
        Durability::Unsafe
    } else if answers.contains(&None) {
        Durability::Unknown
    } else {
        Durability::Verified
    }
}

fn client(settings: &Settings) -> Option<reqwest::Client> {
    let access = Access::new(settings, true, Path::new(""));
    let tls = tls::client_config(&settings.cluster.tls.clone().unwrap_or_default(), &access).ok()?;
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(DEADLINE).build().ok()
}

async fn syncs_always(client: &reqwest::Client, url: &str) -> Option<bool> {
    let report: Value =
        client.get(format!("{}/varz", url.trim_end_matches('/'))).send().await.ok()?.json().await.ok()?;
    let config = &report["jetstream"]["config"];
    config.is_object().then(|| config["sync_always"] == true)
}
