//! Calls between two nodes over three NATS servers, beside bare requests and replies over the same servers.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;

use crate::load::{Load, MqttLoad, READING_SIZE, Route, Until};
use crate::peer::Peer;
use crate::ports::free_address;
use crate::report::{self, Goal, Row, Unit, median_by};
use crate::server::Server;
use crate::{Options, Result, node};

const WARM_UP: Duration = Duration::from_secs(1);
const RUN: Duration = Duration::from_secs(2);
/// Whatever our `queueCapacity` is, the yardstick is the same.
const BARE_IN_FLIGHT: usize = 10;

const MEMBER: &str = "  calls: { type: cluster-in, group: echo }\n  out: { type: reply, from: calls }\n";

/// Millrace's figure includes taking each message from MQTT and publishing its reply.
pub fn calls(options: &Options, capacity: usize, goal: f64) -> Result<()> {
    let (_servers, [near, far, _]) = three_nats_servers(options)?;
    let sender = format!(
        "  readings: {{ type: mqtt-in, topic: in, qos: 0 }}
  send: {{ type: cluster-send, from: readings, target: echo, queueCapacity: {capacity} }}
  out: {{ type: mqtt-out, from: send, topic: out, qos: 0, persistent: false }}\n"
    );
    let _member = node::start_in_cluster(options, "member", far, MEMBER)?;
    let sender = node::start_in_cluster(options, "sender", near, &sender)?;
    let nap = Duration::from_micros(200);
    let load = MqttLoad { qos: 0, publishers: 1, subscribers: 1, window: 1000, ahead: 4000, nap, pace: None };
    let run = |length| Load::Mqtt(load).run(&sender.target, Until::Elapsed(length)).map(|outcome| outcome.rate());

    // JetStream's first election can outlast the load's patience, and what is left of such a run does not count.
    (0..5).find_map(|_| run(WARM_UP).ok()).ok_or_else(|| format!("no call came back:\n{}", sender.log()))?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..options.runs.get() {
        ours.push(run(RUN)?);
        if !options.only_millrace {
            theirs.push(bare(near, far)?);
        }
    }
    let row = |rates, note| {
        median_by(rates, |rate| *rate).map(|it| Row { notes: vec![note], ..Row::new("", it, Unit::PerSecond) })
    };
    let ours = row(ours, format!("queueCapacity {capacity}")).expect("there was a run");
    report::ours(&ours, None);
    if let Some(theirs) = row(theirs, format!("bare requests, {BARE_IN_FLIGHT} in flight")) {
        report::peer(&Peer::Nats.label(options), Ok(theirs), Some(&ours), Some(Goal::Times(goal)));
    }
    Ok(())
}

pub fn three_nats_servers(options: &Options) -> Result<(Server, [SocketAddr; 3])> {
    let (path, mut servers) = (Peer::Nats.fetch(options)?, Server::new(Route::Direct)?);
    let [clients, routes] = [(); 2].map(|()| [(); 3].map(|()| free_address()));
    let urls = |addresses: [SocketAddr; 3]| addresses.map(|address| format!("nats://{address}"));
    for (n, (client, route)) in clients.iter().zip(routes).enumerate() {
        let config = format!(
            "server_name: n{n}\nlisten: \"{client}\"\njetstream {{ store_dir: store-{n}, sync_interval: always }}\n\
             cluster {{ name: bench, listen: \"{route}\", no_advertise: true, routes: {:?} }}\n",
            urls(routes)
        );
        let file = format!("{n}.conf");
        servers.write(&file, &config)?;
        let mut command = Command::new("nats-server");
        servers.launch(command.env("PATH", &path).args(["-c", &file]), |_| TcpStream::connect(client).is_ok())?;
    }
    Ok((servers, clients))
}

/// Requests a second, through the client library that the node uses.
fn bare(near: SocketAddr, far: SocketAddr) -> Result<f64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let requester = async_nats::connect(near.to_string()).await?;
        let responder = async_nats::connect(far.to_string()).await?;
        let subject = responder.new_inbox();
        let mut requests = responder.subscribe(subject.clone()).await?;
        tokio::spawn(async move {
            while let Some(async_nats::Message { reply: Some(inbox), payload, .. }) = requests.next().await {
                drop(responder.publish(inbox, payload).await);
            }
        });
        let (subject, payload) = (async_nats::Subject::from(subject), Bytes::from(vec![b'x'; READING_SIZE]));
        let ask = || requester.request(subject.clone(), payload.clone());
        // The subscription takes a moment to reach the other server.
        let asked = Instant::now();
        while asked.elapsed() < WARM_UP / 4 {
            drop(ask().await);
        }
        let start = Instant::now();
        let lane = async |_| {
            let mut count = 0;
            while start.elapsed() < RUN {
                ask().await?;
                count += 1;
            }
            Result::Ok(count)
        };
        let total: u32 = try_join_all((0..BARE_IN_FLIGHT).map(lane)).await?.iter().sum();
        Ok(f64::from(total) / start.elapsed().as_secs_f64())
    })
}
