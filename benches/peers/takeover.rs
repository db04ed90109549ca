//! How long a `singleNode` source is silent when its node goes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::cluster::three_nats_servers;
use crate::footprint::alone;
use crate::load::Route;
use crate::report::Unit;
use crate::server::{Server, wait_until};
use crate::{Options, Result, node};

const FLOW: &str = "id: flow-0
modules:
  tick: { type: timer, every: 1h, start: singleNode }
  out: { type: filter, from: tick, when: 'true' }
";

pub fn measure(options: &Options) -> Result<()> {
    let (_nats, addresses) = three_nats_servers(options)?;
    let url = addresses.map(|address| format!("nats://{address}")).join(",");
    let mut runs = 0;
    let mut takeover = |signal| {
        runs += 1;
        let owner = member(options, &url, runs, "owner")?;
        expect(|| Ok(node::count(&owner, "received")? > 0))?;
        let heir = member(options, &url, runs, "heir")?;
        expect(|| Ok(node::get(&heir, "/api/cluster")?["state"] == "joined"))?;
        // The owner may go at any moment between two renewals.
        sleep(Duration::from_millis(1000 + fastrand::u64(..500)));
        if node::count(&heir, "received")? > 0 {
            return Err("both nodes were active".into());
        }
        let start = Instant::now();
        owner.signal(signal)?;
        expect(|| Ok(node::count(&heir, "received")? > 0)).map(|()| start.elapsed().as_secs_f64())
    };
    let figures = [("kill -9", Unit::Seconds, 5.0), ("clean stop", Unit::Seconds, 1.0)];
    alone(options, figures, || Ok([takeover(Signal::KILL)?, takeover(Signal::TERM)?])).map(drop)
}

fn expect(holds: impl FnMut() -> Result<bool>) -> Result<()> {
    if wait_until(Duration::from_mins(1), holds)? { Ok(()) } else { Err("the cluster did not settle".into()) }
}

/// Each run is a cluster of its own.
fn member(options: &Options, url: &str, run: usize, name: &str) -> Result<Server> {
    let mut server = Server::new(Route::Direct)?;
    server.write("flow.yaml", FLOW)?;
    let cluster = format!("--NodeConfiguration:Cluster:Name=run-{run}");
    node::launch(options, &mut server, &["flow.yaml", "--name", name, "--cluster", url, &cluster])?;
    Ok(server)
}
