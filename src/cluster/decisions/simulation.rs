//! Nodes under seeded schedules of crashes, pauses, lost links, stale reads and unknown outcomes.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use uuid::Uuid;

use super::{Claim, Decisions, Moment, Pass, Terms, Write};
use crate::backbone::Revision;
use crate::cluster::records::{Fitness, Record};
use crate::settings::{ClusterSettings, Period};

const STEP: Duration = Duration::from_millis(400);
const SCHEDULES: u64 = 2000;
/// The fourth process has the name of the first.
const NAMES: [&str; 4] = ["a", "b", "c", "a"];

/// The backbone's keys, as every write that succeeded. A write's revision is its place, from 1.
#[derive(Default)]
struct History {
    writes: Vec<Record>,
    current: BTreeMap<crate::backbone::Key, Revision>,
}

impl History {
    fn swap(&mut self, write: &Write) -> Option<Revision> {
        let key = write.record.key();
        (self.current.get(&key).copied() == write.expected).then(|| {
            self.writes.push(write.record.clone());
            self.current.insert(key, self.writes.len() as u64);
            self.writes.len() as u64
        })
    }

    fn between(&self, from: usize, to: usize) -> impl Iterator<Item = (Record, Revision)> {
        self.writes[from..to].iter().cloned().zip(from as u64 + 1..)
    }
}

struct Process {
    decisions: Decisions,
    /// Its clock has an origin and a rate of its own.
    origin: Moment,
    percent: u32,
    watched: usize,
    answers: Vec<(Write, Option<Revision>)>,
    frozen_for: u32,
    cut_off_for: u32,
    deaf_for: u32,
}

impl Process {
    fn boot(name: &str, claim: &Claim, rng: &mut Rng) -> Self {
        // Nodes need not agree on the timeout, as while it is being changed.
        let settings = ClusterSettings {
            lease_timeout: Period(Duration::from_secs(rng.u64(3..=4))),
            ..ClusterSettings::default()
        };
        let mut decisions = Decisions::new(name, Uuid::from_u128(rng.u128(..)), &settings, true);
        decisions.add_seat(Terms { claims: vec![claim.clone()], ..Terms::default() });
        let (origin, percent) = (Duration::from_secs(rng.u64(..100_000)), rng.u32(95..=105));
        let mut process = Self {
            decisions,
            origin,
            percent,
            watched: 0,
            answers: vec![],
            frozen_for: 0,
            cut_off_for: 0,
            deaf_for: 0,
        };
        process.bid(Some(Fitness::Sound));
        process
    }

    fn bid(&mut self, bid: Option<Fitness>) {
        self.decisions.seats.get_mut(&0).unwrap().bid = bid;
    }

    fn now(&self, time: Duration) -> Moment {
        self.origin + time * self.percent / 100
    }

    /// The claim's epoch, if the process would begin a call at this time, were it thawed.
    fn acts(&self, time: Duration) -> Option<Revision> {
        let pass = self.decisions.seats[&0].pass.as_ref();
        let Pass(claim) = pass.filter(|pass| self.decisions.is_safe(0, pass, self.now(time)))?;
        claim.as_ref().map(|(_, epoch)| *epoch)
    }
}

struct World {
    seed: u64,
    rng: Rng,
    claim: Claim,
    time: Duration,
    history: History,
    processes: Vec<Process>,
    /// Writes whose senders were told nothing definite, and which may land yet.
    adrift: Vec<Write>,
    highest_epoch: Revision,
}

impl World {
    fn new(seed: u64, processes: usize, slots: usize, preferred: &[&str]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let claim =
            Claim { name: "work".into(), slots, preferred: preferred.iter().map(|it| it.to_string()).collect() };
        let processes = NAMES[..processes].iter().map(|name| Process::boot(name, &claim, &mut rng)).collect();
        let (time, history, adrift) = Default::default();
        Self { seed, rng, claim, time, history, processes, adrift, highest_epoch: 0 }
    }

    fn strike(&mut self) {
        let (index, steps) = (self.rng.usize(..self.processes.len()), self.rng.u32(1..20));
        let process = &mut self.processes[index];
        match self.rng.u32(..40) {
            0 => *process = Process::boot(NAMES[index], &self.claim, &mut self.rng),
            1 | 2 => process.frozen_for = steps,
            3 | 4 => process.cut_off_for = steps,
            5 | 6 => process.deaf_for = steps,
            7..=9 => process.bid([None, Some(Fitness::Sound), Some(Fitness::Ailing)][self.rng.usize(..3)]),
            10 | 11 => {
                process.watched = self.history.writes.len().saturating_sub(self.rng.usize(..30));
                process.decisions.picture.replace(self.history.between(0, process.watched), process.now(self.time));
            }
            12..=20 if !self.adrift.is_empty() => {
                self.history.swap(&self.adrift.swap_remove(self.rng.usize(..self.adrift.len())));
            }
            _ => {}
        }
    }

    fn run(&mut self, steps: usize, stormy: bool) {
        for _ in 0..steps {
            self.time += STEP;
            if stormy {
                self.strike();
            }
            let first = self.rng.usize(..self.processes.len());
            for turn in 0..self.processes.len() {
                self.turn((first + turn) % self.processes.len(), stormy);
                self.check();
            }
        }
    }

    fn turn(&mut self, index: usize, stormy: bool) {
        let Self { rng, history, adrift, .. } = self;
        let process = &mut self.processes[index];
        let now = process.now(self.time);
        let counts = [&mut process.frozen_for, &mut process.cut_off_for, &mut process.deaf_for];
        let [frozen, cut_off, deaf] = counts.map(|left| std::mem::replace(left, left.saturating_sub(1)) > 0);
        if frozen {
            return;
        }
        let (decisions, mut unlucky) = (&mut process.decisions, || stormy && rng.u32(..10) == 0);
        process.answers.drain(..).for_each(|(write, revision)| decisions.settle(write, revision, now));
        if !cut_off && !deaf {
            if !decisions.picture.listed {
                decisions.picture.replace([], now);
            }
            let news = history.between(process.watched, history.writes.len());
            news.for_each(|(record, revision)| decisions.picture.see(record, revision, now));
            process.watched = history.writes.len();
        }
        for write in decisions.plan(now) {
            let revision = if cut_off || unlucky() {
                adrift.push(write.clone());
                None
            } else {
                history.swap(&write).filter(|_| !unlucky())
            };
            if unlucky() { process.answers.push((write, revision)) } else { decisions.settle(write, revision, now) }
        }
        // A module takes its time to stop.
        let pass = match decisions.seats[&0].pass.clone() {
            Some(pass) => (decisions.is_welcome(0, &pass, now) || unlucky()).then_some(pass),
            None => decisions.admission(0, now),
        };
        decisions.seats.get_mut(&0).unwrap().pass = pass;
    }

    fn check(&mut self) {
        let (seed, epochs): (_, Vec<_>) =
            (self.seed, self.processes.iter().filter_map(|it| it.acts(self.time)).collect());
        assert!(epochs.len() <= self.claim.slots, "seed {seed}: the epochs {epochs:?} act at once");
        if let (1, [epoch]) = (self.claim.slots, &epochs[..]) {
            assert!(*epoch >= self.highest_epoch, "seed {seed}: epoch {epoch} acts after {}", self.highest_epoch);
            self.highest_epoch = *epoch;
        }
        let holds_name = |it: &Process| it.decisions.tenancy.is_valid(it.now(self.time));
        assert!(!(holds_name(&self.processes[0]) && self.processes.get(3).is_some_and(holds_name)), "seed {seed}");
    }

    fn actors(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|index| self.processes[*index].acts(self.time).is_some()).collect()
    }

    fn settled(seed: u64) -> (Self, usize) {
        let mut world = Self::new(seed, 3, 1, &[]);
        world.run(15, false);
        let owner = world.actors()[0];
        (world, owner)
    }
}

#[test]
fn no_schedule_of_faults_gives_a_claim_too_many_owners_and_calm_fills_every_slot() {
    for seed in 0..SCHEDULES {
        let (slots, preferred) = [(1, &[][..]), (2, &[]), (1, &["c", "b"])][seed as usize % 3];
        let mut world = World::new(seed, 3 + usize::from(seed % 4 == 0), slots, preferred);
        world.run(50, true);
        for process in &mut world.processes {
            (process.frozen_for, process.cut_off_for, process.deaf_for) = (0, 0, 0);
            process.bid(Some(Fitness::Sound));
        }
        world.run(16, false);
        assert_eq!(world.actors().len(), slots, "seed {seed}");
        assert!(preferred.is_empty() || world.actors() == [2], "seed {seed}");
    }
}

#[test]
fn a_silent_owner_is_replaced_just_after_the_timeout_and_takes_nothing_back() {
    for seed in 0..50 {
        let (mut world, owner) = World::settled(seed);
        world.processes[owner].frozen_for = 20;
        world.run(13, false);
        let heirs = world.actors();
        assert!(heirs.len() == 1 && heirs != [owner], "seed {seed}");
        world.run(20, false);
        assert_eq!(world.actors(), heirs, "seed {seed}");
    }
}

#[test]
fn an_outage_of_the_backbone_pauses_the_owner_and_reshuffles_nothing() {
    for seed in 0..50 {
        let (mut world, owner) = World::settled(seed);
        let epoch = world.highest_epoch;
        world.processes.iter_mut().for_each(|process| process.cut_off_for = 30);
        world.processes[owner].cut_off_for = 35;
        world.run(30, false);
        assert_eq!(world.actors(), [0; 0], "seed {seed}");
        world.run(20, false);
        assert_eq!((world.actors(), world.highest_epoch), (vec![owner], epoch), "seed {seed}");
    }
}

#[test]
fn an_ailing_owner_gives_way_only_to_a_sound_node() {
    let (mut world, owner) = World::settled(1);
    world.processes.iter_mut().for_each(|process| process.bid(None));
    world.processes[owner].bid(Some(Fitness::Sound));
    world.run(3, false);
    world.processes.iter_mut().for_each(|process| process.bid(Some(Fitness::Ailing)));
    world.run(5, false);
    assert_eq!(world.actors(), [owner]);
    world.processes[(owner + 1) % 3].bid(Some(Fitness::Sound));
    world.run(6, false);
    assert_eq!(world.actors(), [(owner + 1) % 3]);
}

#[test]
fn of_two_processes_with_one_name_one_knows_that_it_is_refused() {
    let mut world = World::new(1, 4, 1, &[]);
    world.run(15, false);
    let refused = world.processes.iter().filter(|process| process.decisions.tenancy.name_is_taken());
    assert_eq!(refused.map(|process| &process.decisions.tenancy.node).collect::<Vec<_>>(), ["a"]);
}
