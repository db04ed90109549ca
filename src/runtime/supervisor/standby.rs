//! Starts and stops a flow's modules as their start policies become active on this node and cease to be.

use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::{ActorFutureExt, AsyncContext, Context, ResponseActFuture, StreamHandler, WrapFuture, fut};
use futures_util::future::join_all;
use futures_util::stream;
use tokio::time::{timeout, timeout_at};

use super::{Child, Supervisor};
use crate::cluster::{Gate, NoSuchPartition};
use crate::event::Status;
use crate::module::{Kind, Services};
use crate::runtime::deployment::DeployedModule;
use crate::runtime::endpoints;
use crate::runtime::host::{Inbox, Wind};
use crate::runtime::policy::Restarts;
use crate::runtime::views::ModuleState;

/// How long a start waits for a claim that is free, and a handover for the messages in hand.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a source may keep its claim in a drain.
const LAST_BATCH: Duration = Duration::from_millis(250);
/// How long after an error a flow leaves its claims to nodes where it has none.
const CONVALESCENCE: Duration = Duration::from_secs(10);

pub fn gate(module: &DeployedModule, services: &Services) -> Option<Result<Gate, NoSuchPartition>> {
    let hosting = &module.spec().hosting;
    let gate = || services.cluster.gate(module.deployment.id(), &hosting.start, hosting.stop_on_quorum_loss);
    hosting.is_cluster_aware().then(gate)
}

/// A module's place at its gate.
pub struct Post {
    gate: Gate,
    /// Whether the operator wants it to run wherever its policy allows.
    assigned: bool,
    /// Whether its standing bid is as ailing.
    bid: Option<bool>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Outside,
    Inside,
    SteppingDown,
}

impl Post {
    pub fn new(gate: Gate, assigned: bool) -> Self {
        Self { gate, assigned, bid: None, phase: Phase::Outside }
    }

    fn bid(&mut self, bid: Option<bool>) {
        if std::mem::replace(&mut self.bid, bid) != bid {
            bid.map_or_else(|| self.gate.withdraw_bid(), |ailing| self.gate.bid(ailing));
        }
    }
}

impl Child {
    /// Whether its gate decides if it has an instance. A filter has one either way.
    pub fn waits_at_gate(&self) -> bool {
        self.post.is_some() && !self.module.spec().profile.filters_by_policy
    }

    pub fn assign(&mut self, assigned: bool) {
        self.post.iter_mut().for_each(|post| post.assigned = assigned);
    }

    /// `stopped` says that it will do nothing more, so that its claim can go.
    pub fn resign(&mut self, stopped: bool) {
        if let Some(post) = self.post.as_mut().filter(|post| stopped || post.phase == Phase::Outside) {
            post.bid(None);
            post.gate.leave();
        }
    }
}

/// Lets the claims of sources go that take nothing more, once their last batches have gone on. So the
/// next owner does not wait for the rest of the flow to drain.
pub async fn hand_over(sources: Vec<(Gate, Rc<Inbox>)>) {
    drop(timeout(LAST_BATCH, join_all(sources.iter().map(|(_, inbox)| inbox.drained()))).await);
    for (gate, _) in sources {
        gate.withdraw_bid();
        gate.leave();
    }
}

struct Look;

impl StreamHandler<Look> for Supervisor {
    fn handle(&mut self, _: Look, ctx: &mut Context<Self>) {
        let builds = self.review(ctx);
        ctx.spawn(builds);
    }
}

impl Supervisor {
    /// A claim that another kind of module shares stays until that has stopped too.
    pub(super) fn gated_sources(&self) -> Vec<(Gate, Rc<Inbox>)> {
        let sources = self.children.iter().filter(|child| child.module.spec().module_type.kind == Kind::Source);
        sources.filter_map(|child| Some((child.post.as_ref()?.gate.clone(), child.inbox.clone()))).collect()
    }

    /// Ends once the modules that are active here from the outset have been built.
    pub(super) fn take_posts(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, ()> {
        if self.children.iter().all(|child| child.post.is_none()) {
            return Box::pin(fut::ready(()));
        }
        let closed = self.settle(ctx).then(|(), this, _| {
            let idle = this.children.iter().filter(|child| child.waits_at_gate() && !child.wanted);
            let (idle, services): (Vec<_>, _) =
                (idle.map(|child| child.module.clone()).collect(), this.services.clone());
            fut::wrap_future(async move {
                join_all(idle.iter().map(|module| endpoints::set_open(&services, module, false))).await;
            })
        });
        Box::pin(closed.map(|(), this: &mut Self, ctx| {
            let mut looks = this.services.cluster.looks();
            looks.mark_changed();
            ctx.add_stream(stream::unfold(looks, async |mut looks| looks.changed().await.ok().map(|()| (Look, looks))));
        }))
    }

    /// Bids, and waits for the answer where that is about to come.
    pub(super) fn settle(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, ()> {
        let gates: Vec<_> = self.children.iter().filter_map(|child| Some(child.post.as_ref()?.gate.clone())).collect();
        let mut looks = self.services.cluster.looks();
        let answered = async move {
            drop(timeout(PATIENCE, looks.wait_for(|()| !gates.iter().any(Gate::is_pending))).await);
        };
        Box::pin(self.review(ctx).then(|(), _, _| fut::wrap_future(answered)).then(|(), this, ctx| this.review(ctx)))
    }

    /// Brings every module in line with its gate. What it gives ends when the admitted ones are built.
    fn review(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, ()> {
        let now = Instant::now();
        if self.deployment.standing().health.status == Status::Error {
            self.ailing_until = Some(now + CONVALESCENCE);
        }
        let ailing = self.ailing_until.is_some_and(|until| now < until);
        let (mut admitted, mut unwelcome) = (Vec::new(), Vec::new());
        for child in self.children.iter_mut().filter(|_| !self.stopping) {
            let waits = child.waits_at_gate();
            let Some(post) = &mut child.post else { continue };
            post.bid(post.assigned.then_some(ailing));
            if post.phase == Phase::Outside && post.gate.enter() {
                log::info!(target: child.module.log_target(), "Active on this node");
                post.phase = Phase::Inside;
                admitted.extend(waits.then_some(child.module.place));
            } else if post.phase == Phase::Inside && !(child.wanted && post.gate.is_welcome()) {
                post.phase = Phase::SteppingDown;
                unwelcome.push(child.module.place);
            }
            match post.phase {
                Phase::Outside if post.assigned => child.module.live().state = ModuleState::Standby,
                Phase::Inside => child.module.live().state = ModuleState::Started,
                _ => {}
            }
        }
        if !unwelcome.is_empty() {
            ctx.spawn(self.step_down(unwelcome));
        }
        admitted.into_iter().rev().fold(Box::pin(fut::ready(())), |earlier, place| {
            (self.children[place].wanted, self.children[place].restarts) = (true, Restarts::default());
            let build = self.build(place);
            Box::pin(earlier.then(|(), _, _| build))
        })
    }

    /// Stops the modules at `places`, upstream first, and only then lets their claims go.
    fn step_down(&mut self, places: Vec<usize>) -> ResponseActFuture<Self, ()> {
        let mut steps = Vec::new();
        for child in &mut self.children[places[0]..=places[places.len() - 1]] {
            let stops = places.contains(&child.module.place) && child.waits_at_gate();
            child.wanted &= !stops;
            let is_source = child.module.spec().module_type.kind == Kind::Source;
            steps.push(((!is_source).then(|| child.inbox.clone()), stops.then(|| child.host.clone())));
        }
        let stop = async move {
            let deadline = tokio::time::Instant::now() + PATIENCE;
            for (inbox, host) in steps {
                if let Some(inbox) = inbox {
                    drop(timeout_at(deadline, inbox.drained()).await);
                }
                drop(join_all(host.map(|host| host.send(Wind::Stop))).await);
            }
        };
        Box::pin(stop.into_actor(self).then(move |(), this, ctx| {
            for place in places {
                let Child { post: Some(post), module, .. } = &mut this.children[place] else { continue };
                log::info!(target: module.log_target(), "No longer active on this node");
                post.gate.leave();
                post.phase = Phase::Outside;
            }
            this.review(ctx)
        }))
    }
}
