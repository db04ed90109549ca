//! Typed values with their places, and how serde's one error at a time becomes all of them.

use std::ptr;

use serde_json::Value;
use serde_path_to_error::Segment;

use super::diagnostics::{Faults, Place};

/// No struct has more fields than this, so a longer map or list is a collection of like things.
const MOST_FIELDS: usize = 64;

type Refusal = serde_path_to_error::Error<serde_json::Error>;

pub(super) struct Setting {
    /// Its key, if it is in a map.
    pub key: String,
    pub place: Place,
    /// Whether a faulty part has been taken out of it, at any depth.
    pub damaged: bool,
    pub body: Body,
}

pub(super) enum Body {
    Scalar(Value),
    List(Vec<Setting>),
    Map(Vec<Setting>),
}

impl Setting {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.children().iter().find(|child| child.key == key)
    }

    /// The place of the setting at `path`, or of as much of the path as was written.
    pub fn place_of<'p>(&self, path: impl IntoIterator<Item = &'p str>) -> Place {
        let mut path = path.into_iter();
        let mut setting = self;
        while let Some(step) = path.next() {
            let child = match &setting.body {
                Body::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
                _ => setting.get(step),
            };
            let Some(child) = child else {
                let at = setting.place.at;
                return path.fold(setting.place.field(step, at), |place, step| place.field(step, at));
            };
            setting = child;
        }
        setting.place.clone()
    }

    pub fn children(&self) -> &[Self] {
        match &self.body {
            Body::Scalar(_) => &[],
            Body::List(children) | Body::Map(children) => children,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn to_value(&self) -> Value {
        self.without(None)
    }

    fn without(&self, part: Option<&Self>) -> Value {
        let kept = self.children().iter().filter(|child| part.is_none_or(|part| !ptr::eq(*child, part)));
        match &self.body {
            Body::Scalar(value) => value.clone(),
            Body::List(_) => kept.map(|child| child.without(part)).collect(),
            Body::Map(_) => kept.map(|child| (child.key.clone(), child.without(part))).collect(),
        }
    }

    /// Reports each part that `parse` refuses, takes it out and tries again. If `damaged` is set
    /// afterwards, the result stands for only what was left.
    pub fn parse<T>(&mut self, parse: impl Fn(&Value) -> Result<T, Refusal>, faults: &mut Faults) -> Option<T> {
        while !faults.is_full() {
            let value = self.to_value();
            let refusal = match parse(&value) {
                Ok(parsed) => return Some(parsed),
                Err(refusal) => refusal,
            };
            let size = value.to_string().len();
            let (route, part) = self.locate(&refusal, &parse, || faults.may_search(size));
            // A part that has lost something may be refused for just that.
            if !part.damaged {
                faults.add(&part.place, refusal.inner());
            }
            self.remove(&route);
            if route.is_empty() || !faults.may_search(size) {
                break;
            }
        }
        self.damaged = true;
        None
    }

    /// The refused part, and the indexes that lead to it.
    fn locate<T>(
        &self,
        refusal: &Refusal,
        parse: impl Fn(&Value) -> Result<T, Refusal>,
        mut may_search: impl FnMut() -> bool,
    ) -> (Vec<usize>, &Self) {
        let (mut route, mut part) = (Vec::new(), self);
        for segment in refusal.path() {
            let index = match segment {
                Segment::Seq { index } => Some(*index).filter(|index| *index < part.children().len()),
                Segment::Map { key } | Segment::Enum { variant: key } => {
                    part.children().iter().position(|child| child.key == *key)
                }
                Segment::Unknown => None,
            };
            let Some(index) = index else { break };
            route.push(index);
            part = &part.children()[index];
        }
        // Serde gives no path into a flattened struct or an untagged enum. There, the culprit is the
        // child without which the refusal goes away.
        let reason = refusal.inner().to_string();
        let is_missing = |reason: &str| reason.starts_with("missing field");
        let is_culprit = |child: &Self| {
            let other = parse(&self.without(Some(child))).err().map(|other| other.inner().to_string());
            other.is_none_or(|other| other != reason && !is_missing(&other))
        };
        while !is_missing(&reason)
            && part.children().len() <= MOST_FIELDS
            && let Some(index) = part.children().iter().position(|child| may_search() && is_culprit(child))
        {
            route.push(index);
            part = &part.children()[index];
        }
        (route, part)
    }

    fn remove(&mut self, route: &[usize]) {
        self.damaged = true;
        let (Body::List(children) | Body::Map(children)) = &mut self.body else { return };
        match *route {
            [] => {}
            // Those before it have passed, and compiling them again for every fault would be quadratic.
            [index] if children.len() > MOST_FIELDS => drop(children.drain(..=index)),
            [index] => drop(children.remove(index)),
            [index, ..] => children[index].remove(&route[1..]),
        }
    }
}
