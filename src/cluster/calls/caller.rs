//! The sending side.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use uuid::Uuid;

use super::CallError;
use super::outstanding::{Answer, Outstanding};
use super::wire::{self, Frames, kind};
use crate::backbone::{Backbone, BackboneError, Key, Request};
use crate::cluster::Cluster;
use crate::message::Message;

/// How long a connection or a member is waited for before its absence is reported.
const GRACE: Duration = Duration::from_secs(1);

pub struct Route<'a> {
    pub group: Cow<'a, str>,
    /// Calls with the same hash reach the same member. With none, any will do.
    pub hash: Option<u64>,
}

pub struct Caller {
    cluster: Cluster,
    id: Uuid,
    line: Arc<Line>,
    task: JoinHandle<()>,
}

struct Line {
    outstanding: Mutex<Outstanding>,
    ready: Notify,
}

/// A node that has only just started is still connecting.
pub(super) async fn serve(backbone: &Backbone, address: &Key) -> Result<BoxStream<'static, Request>, BackboneError> {
    if let Ok(requests) = backbone.bus.serve(address).await {
        return Ok(requests);
    }
    drop(timeout(GRACE, backbone.health.clone().wait_for(|health| health.unreachable.is_none())).await);
    backbone.bus.serve(address).await
}

impl Caller {
    pub async fn open(cluster: &Cluster, timeout: Duration) -> Result<Self, CallError> {
        let id = Uuid::new_v4();
        let answers = serve(cluster.backbone(), &wire::caller_address(id)).await?;
        let line = Arc::new(Line { outstanding: Mutex::new(Outstanding::new(id, timeout)), ready: Notify::new() });
        let pace = (timeout / 4).clamp(Duration::from_millis(5), Duration::from_millis(500));
        let task = tokio::spawn(exchange(cluster.backbone().clone(), line.clone(), answers, pace));
        Ok(Self { cluster: cluster.clone(), id, line, task })
    }

    /// Makes all the calls at once, and gives their answers in order.
    pub async fn call(&self, calls: &[(Route<'_>, &Message)]) -> Vec<Answer> {
        let (mut begun, mut patient) = (Vec::with_capacity(calls.len()), true);
        for (route, message) in calls {
            let mut call = self.begin(route, message);
            if patient && matches!(call, Err(CallError::NoMember(_))) {
                patient = false;
                drop(timeout(GRACE, self.cluster.members(&route.group).wait_for(|members| !members.is_empty())).await);
                call = self.begin(route, message);
            }
            begun.push(call);
        }
        let mut answers = Vec::with_capacity(calls.len());
        for call in begun {
            answers.push(match call {
                Ok(answer) => answer.await.expect("a call is answered while its caller lives"),
                Err(error) => Err(error),
            });
        }
        answers
    }

    fn begin(&self, route: &Route, message: &Message) -> Result<oneshot::Receiver<Answer>, CallError> {
        let (mut outstanding, now) = (self.line.outstanding.lock(), Instant::now());
        outstanding.follow(&route.group, || self.cluster.members(&route.group));
        outstanding.refresh(Some(&route.group), self.cluster.backbone().bus.max_payload(), now);
        self.line.ready.notify_one();
        outstanding.begin(route, message, now)
    }

    /// Sends each message to every member that listens, and learns nothing of what becomes of it.
    pub async fn tell(&self, messages: &[(Route<'_>, &Message)]) -> Vec<Answer> {
        let (bus, mut answers) = (&self.cluster.backbone().bus, Vec::with_capacity(messages.len()));
        for run in messages.chunk_by(|one, next| one.0.group == next.0.group) {
            let (address, mut frames) = (wire::group_address(&run[0].0.group), Frames::new(self.id, bus.max_payload()));
            let fits: Vec<_> =
                run.iter().map(|(_, message)| frames.push(kind::TELL, 0, |out| message.encode(out))).collect();
            let mut sent = Ok(());
            for frame in frames.take() {
                sent = sent.and(bus.broadcast(&address, frame).await);
            }
            answers.extend(fits.into_iter().map(|fits| Ok(fits.and(sent.clone()).map(|()| None)?)));
        }
        answers
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// It runs when the module's lanes have had their turn, so one frame takes the calls of them all.
async fn exchange(backbone: Backbone, line: Arc<Line>, mut answers: BoxStream<'static, Request>, pace: Duration) {
    let (mut reviews, mut frames) = (interval(pace), Vec::new());
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let busy = !line.outstanding.lock().is_empty();
        tokio::select! {
            biased;
            Some(answer) = answers.next() => line.outstanding.lock().hear(&answer.payload, Instant::now()),
            () = line.ready.notified() => {}
            _ = reviews.tick(), if busy => {
                let mut outstanding = line.outstanding.lock();
                outstanding.refresh(None, backbone.bus.max_payload(), Instant::now());
                outstanding.review(pace / 2, Instant::now());
            }
        }
        line.outstanding.lock().take_frames(&mut frames);
        for (address, frame) in frames.drain(..) {
            if let Err(error) = backbone.bus.broadcast(&address, frame.clone()).await {
                line.outstanding.lock().unsent(&frame, &error);
            }
        }
    }
}
