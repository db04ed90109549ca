//! Who subscribes to what, and the routes of the topics in use.

use std::collections::BTreeMap;
use std::str::Split;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::kept::Terms;
use crate::mqtt::{Filter, Qos};

/// The bytes of routes that are remembered before all are forgotten.
const CACHE: usize = 16 << 20;

/// A subscriber, by a number that is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Session(u64),
    Module(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<u32>,
}

impl Options {
    /// The most that a message can get on this subscription.
    pub fn terms(self) -> Terms {
        Terms { qos: self.qos, retain: self.retain_as_published, subscription_ids: self.id.into_iter().collect() }
    }
}

/// A subscriber gets one copy, on the best terms among its matching subscriptions.
#[derive(Debug)]
pub struct Target {
    pub member: Member,
    pub terms: Terms,
    /// For a message that it published itself.
    pub own: Option<Terms>,
}

impl Target {
    fn new(member: Member, subscriptions: impl Iterator<Item = Options> + Clone) -> Self {
        let best = |mut all: Terms, one: Terms| {
            all.subscription_ids.extend(one.subscription_ids);
            Terms { qos: all.qos.max(one.qos), retain: all.retain || one.retain, ..all }
        };
        let own = subscriptions.clone().filter(|it| !it.no_local).map(Options::terms).reduce(best);
        Self { member, terms: subscriptions.map(Options::terms).reduce(best).unwrap_or_default(), own }
    }
}

/// The members of a shared subscription, of whom one gets each message.
pub struct Group {
    pub targets: Vec<Target>,
    /// Shared by all the topics that the subscription matches.
    pub turn: Arc<AtomicUsize>,
}

#[derive(Default)]
pub struct Route {
    topic: Box<str>,
    pub targets: Vec<Target>,
    pub groups: Vec<Group>,
}

type Subscribers = BTreeMap<Member, Options>;

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, Node>,
    subscribers: Subscribers,
    groups: BTreeMap<Box<str>, (Subscribers, Arc<AtomicUsize>)>,
}

#[derive(Default)]
pub struct Tree {
    root: Node,
    routes: Vec<Route>,
    places: HashMap<Box<str>, usize>,
    last: usize,
    cached_bytes: usize,
}

impl Tree {
    pub fn insert(&mut self, filter: &Filter, member: Member, options: Options) {
        let levels = filter.pattern().split('/');
        let node = levels.fold(&mut self.root, |node, level| node.children.entry(level.into()).or_default());
        let subscribers = match filter.group() {
            Some(group) => &mut node.groups.entry(group.into()).or_default().0,
            None => &mut node.subscribers,
        };
        subscribers.insert(member, options);
        self.forget_routes();
    }

    pub fn remove(&mut self, filter: &Filter, member: Member) {
        self.root.remove(filter.pattern().split('/'), filter.group(), member);
        self.forget_routes();
    }

    pub fn forget_routes(&mut self) {
        (self.routes, self.places, self.cached_bytes) = Default::default();
    }

    /// What `may_receive` says is remembered with the route.
    #[inline]
    pub fn route(&mut self, topic: &str, may_receive: impl Fn(Member) -> bool) -> &Route {
        if self.routes.get(self.last).is_none_or(|route| *route.topic != *topic) {
            self.last = self.places.get(topic).copied().unwrap_or_else(|| self.learn(topic, &may_receive));
        }
        &self.routes[self.last]
    }

    fn learn(&mut self, topic: &str, may_receive: &dyn Fn(Member) -> bool) -> usize {
        let (mut route, mut found) = (Route { topic: topic.into(), ..Route::default() }, Vec::new());
        self.root.visit(topic.split('/'), !topic.starts_with('$'), &mut |node| {
            found.extend(node.subscribers.iter().filter(|(member, _)| may_receive(**member)));
            for (subscribers, turn) in node.groups.values() {
                let allowed = subscribers.iter().filter(|(member, _)| may_receive(**member));
                let targets = allowed.map(|(member, options)| Target::new(*member, [*options].into_iter())).collect();
                route.groups.push(Group { targets, turn: turn.clone() });
            }
        });
        found.sort_by_key(|(member, _)| **member);
        let target = |same: &[(&Member, &Options)]| Target::new(*same[0].0, same.iter().map(|(_, options)| **options));
        route.targets = found.chunk_by(|one, other| one.0 == other.0).map(target).collect();

        let targets = route.targets.len() + route.groups.iter().map(|group| group.targets.len()).sum::<usize>();
        if self.cached_bytes > CACHE {
            self.forget_routes();
        }
        self.cached_bytes += 2 * (topic.len() + size_of::<Route>()) + targets * size_of::<Target>();
        self.places.insert(topic.into(), self.routes.len());
        self.routes.push(route);
        self.routes.len() - 1
    }
}

impl Node {
    fn visit<'a>(&'a self, mut levels: Split<char>, wildcards: bool, found: &mut impl FnMut(&'a Self)) {
        let wildcard = |level| self.children.get(level).filter(|_| wildcards);
        if let Some(node) = wildcard("#") {
            found(node);
        }
        let Some(level) = levels.next() else { return found(self) };
        for child in self.children.get(level).into_iter().chain(wildcard("+")) {
            child.visit(levels.clone(), true, found);
        }
    }

    fn remove(&mut self, mut levels: Split<char>, group: Option<&str>, member: Member) {
        if let Some(level) = levels.next() {
            let Some(child) = self.children.get_mut(level) else { return };
            child.remove(levels, group, member);
            if child.children.is_empty() && child.subscribers.is_empty() && child.groups.is_empty() {
                self.children.remove(level);
            }
        } else if let Some(group) = group {
            let Some((subscribers, _)) = self.groups.get_mut(group) else { return };
            subscribers.remove(&member);
            if subscribers.is_empty() {
                self.groups.remove(group);
            }
        } else {
            self.subscribers.remove(&member);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_route_names_exactly_the_subscribers_whose_filters_match(steps in prop::collection::vec(
            (any::<bool>(), 0..4u64, r"(\$share/g/)?((a|\$b|\+|)/){0,2}(a|\$b|\+|#)", r"((a|\$b|)/){0,2}(a|\$b)"),
            1..60,
        )) {
            let (mut tree, mut model) = (Tree::default(), BTreeSet::new());
            for (subscribe, member, filter, topic) in steps {
                let entry: (Member, Filter) = (Member::Session(member), filter.parse().unwrap());
                if subscribe {
                    tree.insert(&entry.1, entry.0, Options::default());
                    model.insert(entry);
                } else if let Some((member, filter)) = model.pop_first() {
                    tree.remove(&filter, member);
                }
                let (shared, plain): (Vec<_>, Vec<_>) =
                    model.iter().filter(|(_, it)| it.matches(&topic)).partition(|(_, it)| it.group().is_some());
                let expected: BTreeSet<_> = plain.iter().map(|(member, _)| *member).collect();
                let route = tree.route(&topic, |_| true);
                prop_assert!(route.targets.iter().map(|target| target.member).eq(expected));
                prop_assert_eq!(route.groups.iter().map(|group| group.targets.len()).sum::<usize>(), shared.len());
            }
            model.into_iter().for_each(|(member, filter)| tree.remove(&filter, member));
            prop_assert!(tree.root.children.is_empty());
        }
    }
}
