//! Whether any module of a flow is waiting for a peer that is away.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Debug, Default)]
pub struct Outages(Arc<AtomicUsize>);

/// Counts until it is dropped.
pub struct Outage(Outages);

impl Outages {
    pub fn begin(&self) -> Outage {
        self.0.fetch_add(1, Ordering::Relaxed);
        Outage(self.clone())
    }

    pub fn any(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
