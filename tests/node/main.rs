//! The real `millrace` binary, driven as its users drive it. A file per topic.

pub mod harness;
