//! One work for Millrace and its peers: trials to find each one's best setting, then runs in turns.

use std::time::Duration;

use crate::load::{Crowd, Load, Outcome, Until};
use crate::node::{self, Flow};
use crate::peer::Peer;
use crate::report::{self, Goal, Row, Unit, median_by};
use crate::server::{Server, own_cpu};
use crate::{Options, Result};

/// Flat out, which gives a just-in-time compiler thousands of messages.
const WARM_UP: Duration = Duration::from_secs(1);
const TRIAL: Duration = Duration::from_millis(300);
const RUN: Duration = Duration::from_secs(2);

/// A server with one choice of its settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Millrace(Flow),
    Peer(Peer),
}

impl Subject {
    pub fn start(self, options: &Options) -> Result<Server> {
        match self {
            Self::Millrace(flow) => node::start(options, flow),
            Self::Peer(peer) => peer.start(options),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Millrace(_) => "Millrace",
            Self::Peer(peer) => peer.name(),
        }
    }

    fn setting(self, load: Load) -> Vec<String> {
        let own = if let Self::Peer(peer) = self { peer.setting() } else { Vec::new() };
        [load.setting(), own].concat()
    }
}

pub struct Contest {
    pub ours: Flow,
    /// For each peer, the settings to try.
    pub peers: Vec<Vec<Subject>>,
    /// The loads to try on everyone.
    pub loads: Vec<Load>,
    /// Whether a [`Crowd`] stays connected meanwhile.
    pub crowded: bool,
    /// How many times better than each peer Millrace is to be.
    pub goal: f64,
}

/// A server that is warm.
struct Entrant {
    subject: Subject,
    server: Server,
    _crowd: Option<Crowd>,
}

struct Run {
    outcome: Outcome,
    server_cpu: Duration,
    load_cpu: Duration,
    memory: u64,
}

impl Entrant {
    fn run(&self, load: Load, length: Duration, options: &Options) -> Result<Run> {
        let run = self.measure(load, length);
        if options.verbose {
            let result = run.as_ref().map_or_else(ToString::to_string, |run| run.outcome.to_string());
            eprintln!("    {} for {length:?} {:?}: {result}", self.subject.name(), self.subject.setting(load));
        }
        run
    }

    fn measure(&self, load: Load, length: Duration) -> Result<Run> {
        // No subscriber sees what is posted, so the node's own count has to show that it came through.
        let counted = self.subject == Subject::Millrace(Flow::Ingest);
        let completed = if counted { node::count(&self.server, "completed")? } else { 0 };
        let (server_cpu, load_cpu) = (self.server.cpu(), own_cpu());
        let outcome = load.run(&self.server.target, Until::Elapsed(length))?;
        let (server_cpu, load_cpu) = (self.server.cpu().saturating_sub(server_cpu), own_cpu() - load_cpu);
        if counted {
            node::wait_for_count(&self.server, "completed", completed + outcome.messages)?;
        }
        Ok(Run { outcome, server_cpu, load_cpu, memory: self.server.memory() })
    }
}

/// An entrant's best setting, and its runs with it.
struct Record {
    subject: Subject,
    load: Load,
    runs: Vec<Result<Run>>,
}

impl Record {
    fn row(self) -> Result<Row> {
        let mut notes = self.subject.setting(self.load);
        let (good, bad): (Vec<_>, Vec<_>) = self.runs.into_iter().partition(Result::is_ok);
        let (left_out, failure) = (bad.len(), bad.into_iter().find_map(Result::err));
        let Some(run) = median_by(good.into_iter().flatten().collect(), |run| run.outcome.score()) else {
            return Err(failure.expect("there was a run"));
        };
        if let Some(failure) = failure {
            notes.push(format!("{left_out} left out: {failure}"));
        }
        let Run { outcome, server_cpu, load_cpu, memory } = run;
        let row = Row { memory: Some(memory), ..Row::new("", outcome.rate(), Unit::PerSecond) };
        Ok(match outcome.latency {
            // These runs are too light for the kernel's count of CPU time.
            Some(latency) => {
                notes.push(format!("p99 {}", Unit::Seconds.show(latency.p99.as_secs_f64())));
                Row { value: latency.p50.as_secs_f64(), unit: Unit::Seconds, notes, ..row }
            }
            None => {
                let each = |cpu: Duration| cpu.as_secs_f64() / outcome.messages as f64;
                Row { cpu: Some((each(server_cpu), each(load_cpu))), notes, ..row }
            }
        })
    }
}

impl Contest {
    pub fn hold(&self, options: &Options) -> Result<()> {
        let ours = vec![Subject::Millrace(self.ours)];
        let field: Vec<_> = [&ours].into_iter().chain(self.peers.iter().filter(|_| !options.only_millrace)).collect();
        // Two crowds at once would take more open files than many systems allow.
        let heats = field.chunks(if self.crowded { 1 } else { field.len() });
        let rows = heats.flat_map(|heat| self.heat(heat, options)).map(|record| record?.row());
        let mut rows = field.iter().map(|subjects| subjects[0]).zip(rows);

        let ours = rows.next().expect("Millrace is in the field").1;
        if let Ok(row) = &ours {
            report::ours(row, None);
        }
        for (subject, row) in rows {
            let Subject::Peer(peer) = subject else { continue };
            report::peer(&peer.label(options), row, ours.as_ref().ok(), Some(Goal::Times(self.goal)));
        }
        ours.map(drop)
    }

    fn heat(&self, heat: &[&Vec<Subject>], options: &Options) -> Vec<Result<Record>> {
        let mut entrants: Vec<_> = heat.iter().map(|subjects| self.best(subjects, options)).collect();
        for _ in 0..options.runs.get() {
            for (entrant, record) in entrants.iter_mut().flatten() {
                record.runs.push(entrant.run(record.load, RUN, options));
            }
        }
        entrants.into_iter().map(|entrant| entrant.map(|(_, record)| record)).collect()
    }

    fn best(&self, subjects: &[Subject], options: &Options) -> Result<(Entrant, Record)> {
        let mut best: Option<(f64, Subject, Load)> = None;
        let (mut last, mut failure) = (None, None);
        for &subject in subjects {
            drop(last.take());
            let entrant = last.insert(self.enter(subject, options)?);
            for &load in &self.loads {
                match entrant.run(load, TRIAL, options).map(|run| run.outcome.score()) {
                    Ok(score) if best.is_none_or(|(top, ..)| score > top) => best = Some((score, subject, load)),
                    Ok(_) => {}
                    Err(error) => failure = Some(error),
                }
            }
        }
        let Some((_, subject, load)) = best else { return Err(failure.expect("there was a trial")) };
        let entrant = match last.filter(|entrant| entrant.subject == subject) {
            Some(entrant) => entrant,
            None => self.enter(subject, options)?,
        };
        Ok((entrant, Record { subject, load, runs: Vec::new() }))
    }

    fn enter(&self, subject: Subject, options: &Options) -> Result<Entrant> {
        let server = subject.start(options)?;
        let crowd = self.crowded.then(|| Crowd::gather(&server.target)).transpose()?;
        let entrant = Entrant { subject, server, _crowd: crowd };
        // A load that it cannot bear shows again in the trials, where another can take its place.
        let _ = entrant.run(self.loads[0].flat_out(), WARM_UP, options);
        Ok(entrant)
    }
}
