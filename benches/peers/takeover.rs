//! How long a `singleNode` source is silent when its node goes.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::footprint::alone;
use crate::load::Route;
use crate::peer::Peer;
use crate::ports::free_address;
use crate::report::Unit;
use crate::server::{Server, wait_until};
use crate::{Options, Result, node};

const FLOW: &str = "id: flow-0
modules:
  tick: { type: timer, every: 1h, start: singleNode }
  out: { type: filter, from: tick, when: 'true' }
";

pub fn measure(options: &Options) -> Result<()> {
    let (_nats, url) = three_nats_servers(options)?;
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

fn three_nats_servers(options: &Options) -> Result<(Server, String)> {
    let (path, mut servers) = (Peer::Nats.fetch(options)?, Server::new(Route::Direct)?);
    let [clients, routes] = [(); 2].map(|()| [(); 3].map(|()| free_address()));
    let urls = |addresses: [SocketAddr; 3]| addresses.map(|address| format!("nats://{address}"));
    for (n, (client, route)) in clients.iter().zip(routes).enumerate() {
        let config = format!(
            "server_name: n{n}\nlisten: \"{client}\"\njetstream {{ store_dir: store-{n}, sync_interval: always }}\n\
             cluster {{ name: bench, listen: \"{route}\", routes: {:?} }}\n",
            urls(routes)
        );
        let file = format!("{n}.conf");
        servers.write(&file, &config)?;
        let mut command = Command::new("nats-server");
        servers.launch(command.env("PATH", &path).args(["-c", &file]), |_| TcpStream::connect(client).is_ok())?;
    }
    Ok((servers, urls(clients).join(",")))
}
