//! An object that keeps its keys in order.

use foldhash::{HashMap, HashMapExt};

use super::{Text, Value};

/// Up to this many keys, comparing each with every other beats hashing them.
const SMALL: usize = 24;

/// A vector of pairs: for the few keys of a typical message, a scan is faster than a hash.
#[derive(Clone, Debug, Default)]
pub struct Map(Vec<(Text, Value)>);

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    /// A repeated key keeps its first place and its last value, as in JavaScript.
    pub fn from_pairs(pairs: Vec<(Text, Value)>) -> Self {
        let repeats = |at: usize| pairs[..at].iter().any(|(key, _)| *key == pairs[at].0);
        if pairs.len() <= SMALL && !(1..pairs.len()).any(repeats) {
            return Self(pairs);
        }
        let mut places = HashMap::with_capacity(pairs.len());
        let mut unique: Vec<(Text, Value)> = Vec::with_capacity(pairs.len());
        for (key, value) in pairs {
            let place = *places.entry(key.clone()).or_insert(unique.len());
            match unique.get_mut(place) {
                Some(pair) => pair.1 = value,
                None => unique.push((key, value)),
            }
        }
        Self(unique)
    }

    /// A copy that takes `extra` more keys without growing.
    pub fn with_room(&self, extra: usize) -> Self {
        let mut pairs = Vec::with_capacity(self.0.len() + extra);
        pairs.extend_from_slice(&self.0);
        Self(pairs)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.place(key).map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.place(key).map(|at| &mut self.0[at].1)
    }

    /// Replaces the value in place, or adds the key at the end.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        *self.slot(key) = value.into();
    }

    /// The value of `key`, which is added at the end as null if it is missing.
    pub fn slot(&mut self, key: &str) -> &mut Value {
        let at = self.place(key).unwrap_or_else(|| {
            self.0.push((key.into(), Value::Null));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.place(key).map(|at| self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Value)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub(super) fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + 4 + value.size()).sum()
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(known, _)| known == key)
    }
}

/// Objects are equal whatever the order of their keys.
impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        let sorted = |map| {
            let mut pairs: Vec<_> = Self::iter(map).collect();
            pairs.sort_unstable_by_key(|(key, _)| *key);
            pairs
        };
        self.len() == other.len() && sorted(self) == sorted(other)
    }
}

impl<K: Into<Text>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::from_pairs(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}
