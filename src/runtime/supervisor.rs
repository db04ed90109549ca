//! The actor that runs one flow from a start to a stop: it starts the hosts, rebuilds modules that
//! break, and drains in order. What it cannot mend goes up to the node.

mod standby;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Recipient, ResponseActFuture,
    ResponseFuture, WrapFuture,
};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::deployment::{Cause, DeployedModule, Deployment};
use super::host::{self, GiveUpHead, Host, Hosted, Inbox, Mishap, Outlet, Report, Wind};
use super::policy::Restarts;
use super::views::ModuleState;
use super::{Parts, RuntimeError};
use crate::module::{Kind, Services};
use crate::store::Store;
use standby::Post;

/// How long a stop waits for a disk that refuses writes. Nothing unsynced has been acknowledged.
pub const FLUSH: Duration = Duration::from_secs(2);

pub struct Supervisor {
    deployment: Arc<Deployment>,
    children: Vec<Child>,
    store: Store,
    node: Recipient<Escalation>,
    stopping: bool,
    services: Arc<Services>,
    ailing_until: Option<Instant>,
}

struct Child {
    module: DeployedModule,
    host: Addr<Host>,
    inbox: Rc<Inbox>,
    wanted: bool,
    restarts: Restarts,
    post: Option<Post>,
}

/// Asks the node to restart the flow, or to halt it if it has `haltOnError`.
pub struct Escalation {
    pub deployment: Arc<Deployment>,
    pub supervisor: Addr<Supervisor>,
    pub reason: String,
}

impl Message for Escalation {
    type Result = ();
}

/// Answers once every wanted module has been built or has failed to be.
pub struct Start;

impl Message for Start {
    type Result = Option<Escalation>;
}

pub struct Drain {
    pub grace: Duration,
    /// The places of the modules that should empty their persistent queues too, as they are about to go.
    pub leaving: Vec<usize>,
}

impl Message for Drain {
    type Result = ();
}

/// Something asked of the module at `place`.
pub struct Order {
    pub place: usize,
    pub wish: Wish,
}

pub enum Wish {
    Start,
    Stop,
    /// These records have left its persistent queue.
    Forget(Range<u64>),
    GiveUpHead(&'static str),
}

impl Message for Order {
    type Result = Result<(), RuntimeError>;
}

impl Supervisor {
    /// `wanted` says which modules are to run.
    pub fn new(
        deployment: Arc<Deployment>,
        wanted: Vec<bool>,
        after_crash: bool,
        parts: Parts,
        node: Recipient<Escalation>,
        ctx: &Context<Self>,
    ) -> Self {
        let inboxes: Vec<_> = deployment.modules().map(|module| Rc::new(Inbox::new(module, &parts.store))).collect();
        let child = |((module, inbox), wanted): ((DeployedModule, &Rc<Inbox>), bool)| {
            let outlet = Outlet::new(&module.spec().outputs, &inboxes);
            let gate = standby::gate(&module, &parts.services);
            let post = gate.clone().and_then(Result::ok).map(|gate| Post::new(gate, wanted));
            let wanted = wanted && (post.is_none() || module.spec().profile.filters_by_policy);
            let hosted = Hosted::new(
                inbox.clone(),
                outlet,
                parts.services.clone(),
                ctx.address().downgrade().recipient(),
                after_crash,
                gate,
            );
            Child {
                module,
                host: Host::new(hosted).start(),
                inbox: inbox.clone(),
                wanted,
                restarts: Restarts::default(),
                post,
            }
        };
        let children = deployment.modules().zip(&inboxes).zip(wanted).map(child).collect();
        Self {
            deployment,
            children,
            store: parts.store,
            node,
            stopping: false,
            services: parts.services,
            ailing_until: None,
        }
    }

    fn escalates(&self, child: &Child) -> bool {
        self.deployment.halts_on_error() || child.module.spec().hosting.halt_on_error
    }

    /// Plans the module's next start, or gives the matter up to the node.
    fn judge(&mut self, Report { place, mishap }: Report, ctx: &mut Context<Self>) -> Option<Escalation> {
        let escalates = self.escalates(&self.children[place]);
        let child = &mut self.children[place];
        let escalation = |reason: &str| {
            let reason = format!("{}: {}", child.module.spec().name, crate::settings::redact(reason));
            Some(Escalation { deployment: self.deployment.clone(), supervisor: ctx.address(), reason })
        };
        let (cause, reason) = match mishap {
            _ if self.stopping => return None,
            Mishap::HostCrashed(reason) => return escalation(&reason),
            _ if !child.wanted => return None,
            Mishap::NeedsRebuilding => {
                self.rebuild(place, ctx);
                return None;
            }
            Mishap::CannotStart(reason) => (Cause::CannotStart, reason),
            Mishap::Crashed(reason) => (Cause::Crashed, reason),
        };
        let wait = child.restarts.failed(Instant::now());
        let cause =
            if cause == Cause::Crashed && child.restarts.budget_is_spent() { Cause::KeepsCrashing } else { cause };
        child.module.set_trouble(cause, Some(reason.clone()));
        if cause != Cause::Crashed && escalates {
            return escalation(&reason);
        }
        ctx.run_later(wait, move |this, ctx| this.rebuild(place, ctx));
        None
    }

    fn rebuild(&mut self, place: usize, ctx: &mut Context<Self>) {
        if self.children[place].wanted && !self.stopping {
            ctx.spawn(self.build(place));
        }
    }

    fn build(&self, place: usize) -> ResponseActFuture<Self, ()> {
        Box::pin(self.children[place].host.send(host::Start).into_actor(self).map(move |built, this, ctx| {
            if let Ok(Err(reason)) = built {
                this.handle(Report { place, mishap: Mishap::CannotStart(reason) }, ctx);
            }
        }))
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Report> for Supervisor {
    type Result = ();

    fn handle(&mut self, report: Report, ctx: &mut Context<Self>) {
        if let Some(escalation) = self.judge(report, ctx) {
            self.node.do_send(escalation);
        }
    }
}

impl Handler<Start> for Supervisor {
    type Result = ResponseActFuture<Self, Option<Escalation>>;

    fn handle(&mut self, _: Start, _: &mut Context<Self>) -> Self::Result {
        let wave = |sources: bool| -> Vec<_> {
            let of_kind = |child: &&Child| (child.module.spec().module_type.kind == Kind::Source) == sources;
            let wanted = self.children.iter().filter(of_kind).filter(|child| child.wanted);
            wanted.map(|child| (child.module.place, child.host.clone(), self.escalates(child))).collect()
        };
        // Sources go last, and not at all if the flow is about to be halted or restarted.
        let waves = [wave(false), wave(true)];
        let start = async move {
            let mut reports = Vec::new();
            for wave in waves {
                let built = join_all(wave.iter().map(|(_, host, _)| host.send(host::Start))).await;
                let mut doomed = false;
                for ((place, _, escalates), built) in wave.into_iter().zip(built) {
                    let Ok(Err(reason)) = built else { continue };
                    reports.push(Report { place, mishap: Mishap::CannotStart(reason) });
                    doomed |= escalates;
                }
                if doomed {
                    break;
                }
            }
            reports
        };
        Box::pin(start.into_actor(self).then(|reports, this, ctx| -> Self::Result {
            match reports.into_iter().find_map(|report| this.judge(report, ctx)) {
                None => Box::pin(this.take_posts(ctx).map(|(), _, _| None)),
                escalation => Box::pin(actix::fut::ready(escalation)),
            }
        }))
    }
}

impl Handler<Order> for Supervisor {
    type Result = ResponseActFuture<Self, Result<(), RuntimeError>>;

    fn handle(&mut self, Order { place, wish }: Order, ctx: &mut Context<Self>) -> Self::Result {
        let child = &mut self.children[place];
        let asked: ResponseFuture<_> = match wish {
            Wish::Start if child.waits_at_gate() => {
                child.assign(true);
                return Box::pin(self.settle(ctx).map(|(), _, _| Ok(())));
            }
            Wish::Start => {
                child.assign(true);
                (child.wanted, child.restarts) = (true, Restarts::default());
                return Box::pin(self.build(place).then(|(), this, ctx| this.settle(ctx)).map(|(), _, _| Ok(())));
            }
            Wish::Stop => {
                child.wanted = false;
                child.assign(false);
                let (stopped, released) = (child.host.send(Wind::Stop), self.settle(ctx));
                ctx.spawn(released);
                Box::pin(async { Ok(stopped.await?) })
            }
            Wish::Forget(seqs) => {
                child.inbox.take_away(seqs);
                Box::pin(async { Ok(()) })
            }
            Wish::GiveUpHead(reason) => {
                let given_up = child.host.send(GiveUpHead(reason));
                Box::pin(async { given_up.await? })
            }
        };
        Box::pin(asked.into_actor(self))
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseActFuture<Self, ()>;

    fn handle(&mut self, Drain { grace, leaving }: Drain, _: &mut Context<Self>) -> Self::Result {
        self.stopping = true;
        self.children.iter_mut().for_each(|child| child.resign(false));
        let (deployment, store) = (self.deployment.clone(), self.store.clone());
        let (hosts, inboxes): (Vec<_>, Vec<_>) =
            self.children.iter().map(|child| (child.host.clone(), child.inbox.clone())).unzip();
        let gated_sources = self.gated_sources();
        let drain = async move {
            let tell_all = |wind: fn() -> Wind| join_all(hosts.iter().map(move |host| host.send(wind())));
            tell_all(|| Wind::Quiesce).await;
            standby::hand_over(gated_sources).await;
            inboxes.iter().enumerate().for_each(|(place, inbox)| inbox.begin_drain(leaving.contains(&place)));
            let in_order = async {
                for inbox in &inboxes {
                    inbox.drained().await;
                }
            };
            if timeout(grace, in_order).await.is_err() {
                log::warn!(target: &deployment.log_target, "Not drained in time: what is unfinished stays with its source or on disk");
            }
            tell_all(|| Wind::End).await;
            // The first flush settles claims, and the second stores the deletes and dead letters that those set off.
            drop(timeout(FLUSH, async { store.flush().await.and(store.flush().await) }).await);
            tell_all(|| Wind::Close).await;
            for module in deployment.modules() {
                module.show_memory(module.queue().state().unstored, Default::default(), None);
                module.live().state = ModuleState::Stopped;
                module.clear_troubles(false);
            }
        };
        Box::pin(drain.into_actor(self).map(|(), this, ctx| {
            this.children.iter_mut().for_each(|child| child.resign(true));
            ctx.stop();
        }))
    }
}
