//! Keeps a member of a NATS cluster from starting alone by mistake, where it would own every claim.

use std::fs::File;

use super::NodeError;
use crate::settings::Settings;
use crate::store::sync_name;

const MARK: &str = "cluster-member";

pub fn check(settings: &Settings) -> Result<(), NodeError> {
    let mark = settings.data_directory.join(MARK);
    match (settings.cluster.servers().next().is_some(), mark.exists()) {
        (true, false) => Ok(File::create(&mark).map(|_| sync_name(&mark))??),
        (false, true) => Err(NodeError::LeftCluster(mark)),
        _ => Ok(()),
    }
}
