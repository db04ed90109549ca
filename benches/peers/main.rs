//! Millrace beside its peers, on loopback, under the same load. `benches/run --help` lists the works.
//!
//! Machines drift, so goals are ratios between runs that take turns. Everyone gets their best setting, found in short
//! trials. A figure is the median of the runs that lost nothing.

mod cluster;
mod contest;
mod footprint;
mod load;
mod node;
mod peer;
#[path = "../../tests/node/harness/ports.rs"]
mod ports;
#[path = "../../tests/node/harness/process.rs"]
mod process;
mod report;
mod server;
mod takeover;
mod works;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use works::WORKS;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures Millrace beside its peers
#[derive(Parser)]
#[command(bin_name = "benches/run", after_help = works::list())]
struct Options {
    /// Numbers, names or the starts of names; by default all
    #[arg(value_parser = works::known)]
    works: Vec<String>,
    /// Runs for each figure
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// Leave the peers out
    #[arg(long)]
    only_millrace: bool,
    /// Print every trial and run
    #[arg(long)]
    verbose: bool,
    /// The binary to measure
    #[arg(long, env = "MILLRACE_BIN", default_value = env!("CARGO_BIN_EXE_millrace"), hide_default_value = true)]
    binary: PathBuf,
    /// Where the peers are kept
    #[arg(long, env = "MILLRACE_PEERS", default_value = "target/peers")]
    peers: PathBuf,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    // For the thousands of connections. The servers inherit it.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("the soft limit may reach the hard");

    report::head(&options);
    let mut status = ExitCode::SUCCESS;
    for work in WORKS.iter().filter(|work| work.is_among(&options.works)) {
        report::title(work);
        if let Err(error) = (work.measure)(&options) {
            report::no_figure("Millrace", &*error);
            status = ExitCode::FAILURE;
        }
    }
    status
}
