//! The works that measure memory and start-up.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::contest::Subject;
use crate::load::{Crowd, MqttLoad, Until};
use crate::node::{self, Flow};
use crate::peer::{NodeRed, Peer};
use crate::report::{self, Goal, Row, Unit, median_by};
use crate::server::Server;
use crate::{Options, Result};

const BACKLOG: u64 = 10_000_000;
const FLOWS: usize = 1000;

/// What is measured, in what, and the most that it may be.
type Figure = (&'static str, Unit, f64);

/// Each figure's median over the runs.
fn medians<const N: usize>(
    options: &Options,
    figures: [Figure; N],
    mut run: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Row; N]> {
    let runs = (0..options.runs.get()).map(|_| run()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| {
        let values = runs.iter().map(|run| run[index]).collect();
        Row::new(figures[index].0, median_by(values, |&value| value).expect("there was a run"), figures[index].1)
    }))
}

pub fn alone<const N: usize>(
    options: &Options,
    figures: [Figure; N],
    run: impl FnMut() -> Result<[f64; N]>,
) -> Result<[Row; N]> {
    let rows = medians(options, figures, run)?;
    for (row, (_, _, most)) in rows.iter().zip(figures) {
        report::ours(row, Some(Goal::AtMost(most)));
    }
    Ok(rows)
}

fn beside<const N: usize>(
    options: &Options,
    (flow, peer): (Flow, Peer),
    figures: [Figure; N],
    measure: impl Fn(&Server) -> Result<[f64; N]>,
) -> Result<()> {
    let ours = alone(options, figures, || measure(&Subject::Millrace(flow).start(options)?))?;
    if !options.only_millrace {
        let label = peer.label(options);
        match medians(options, figures, || measure(&peer.start(options)?)) {
            Ok(rows) => {
                rows.into_iter().zip(&ours).for_each(|(row, ours)| report::peer(&label, Ok(row), Some(ours), None))
            }
            Err(error) => report::no_figure(&label, &*error),
        }
    }
    Ok(())
}

/// Memory once the work that trails a start or a burst has had time to end.
fn settled_memory(server: &Server) -> f64 {
    sleep(Duration::from_millis(500));
    server.memory() as f64
}

pub fn idle(options: &Options) -> Result<()> {
    let subjects = (Flow::Shape { qos: 1, persistent: true }, Peer::NodeRed(NodeRed::default()));
    let figures = [("start", Unit::Seconds, 0.05), ("idle", Unit::Bytes, 20e6)];
    beside(options, subjects, figures, |server| Ok([server.started_in.as_secs_f64(), settled_memory(server)]))
}

pub fn crowd(options: &Options) -> Result<()> {
    let subjects = (Flow::None, Peer::Mosquitto { no_delay: false });
    beside(options, subjects, [("per connection", Unit::Bytes, 30e3)], |server| {
        let before = settled_memory(server);
        let _crowd = Crowd::gather(&server.target)?;
        Ok([(settled_memory(server) - before) / Crowd::SIZE as f64])
    })
}

pub fn backlog(options: &Options) -> Result<()> {
    let mut server = node::start(options, Flow::Stranded)?;
    let load =
        MqttLoad { qos: 1, publishers: 1, subscribers: 0, window: 5000, ahead: 5000, nap: Duration::ZERO, pace: None };
    let publish = |server: &Server, count| load.run(&server.target, Until::Sent(count));

    let mut peak = 0;
    let filled = scope(|scope| {
        let filling = scope.spawn(|| publish(&server, BACKLOG).map_err(|error| error.to_string()));
        while !filling.is_finished() {
            sleep(Duration::from_millis(100));
            peak = peak.max(server.heap());
        }
        filling.join().expect("the load does not panic")
    })?;
    report::ours(&Row::new("filling", filled.rate(), Unit::PerSecond), None);
    report::ours(&Row::new("peak heap", peak as f64, Unit::Bytes), Some(Goal::AtMost(64e6)));

    let mut queued = BACKLOG;
    let figures = [("kill -9 to PUBACK", Unit::Seconds, 1.0), ("heap after", Unit::Bytes, 64e6)];
    let rows = alone(options, figures, || {
        server.kill();
        let start = Instant::now();
        node::resume(options, &mut server)?;
        queued += publish(&server, 1)?.messages;
        let serving = start.elapsed();
        node::wait_for_count(&server, "queued", queued)?;
        Ok([serving.as_secs_f64(), server.heap() as f64])
    });
    rows.map(drop)
}

pub fn many_flows(options: &Options) -> Result<()> {
    let figures =
        [("first start", Unit::Seconds, 2.0), ("restart", Unit::Seconds, 2.0), ("per flow", Unit::Bytes, 100e3)];
    let rows = alone(options, figures, || {
        let bare = settled_memory(&node::start(options, Flow::None)?);
        let mut server = node::start(options, Flow::Many(FLOWS))?;
        let (first, memory) = (server.started_in, settled_memory(&server));
        server.kill();
        node::resume(options, &mut server)?;
        node::expect_flows(&server, FLOWS)?;
        Ok([first.as_secs_f64(), server.started_in.as_secs_f64(), (memory - bare) / FLOWS as f64])
    });
    rows.map(drop)
}
