//! An object that keeps its keys in order.

use std::sync::OnceLock;

use foldhash::{HashMap, HashMapExt};

use super::{Text, Value};

/// Up to this many keys, comparing each with every other beats hashing them.
const SMALL: usize = 24;
/// Above this many keys, a lookup builds an index, so that looking up every key is not quadratic.
const WIDE: usize = 256;

/// A vector of pairs: for the few keys of a typical message, a scan is faster than a hash.
#[derive(Debug, Default)]
pub struct Map {
    pairs: Vec<(Text, Value)>,
    index: OnceLock<Box<Index>>,
}

#[derive(Debug)]
struct Index(HashMap<Text, usize>);

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    /// A repeated key keeps its first place and its last value, as in JavaScript.
    pub fn from_pairs(pairs: Vec<(Text, Value)>) -> Self {
        let repeats = |at: usize| pairs[..at].iter().any(|(key, _)| *key == pairs[at].0);
        if pairs.len() <= SMALL && !(1..pairs.len()).any(repeats) {
            return Self::of_unique(pairs);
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
        Self::of_unique(unique)
    }

    /// A copy that takes `extra` more keys without growing.
    pub fn with_room(&self, extra: usize) -> Self {
        let mut pairs = Vec::with_capacity(self.pairs.len() + extra);
        pairs.extend_from_slice(&self.pairs);
        Self::of_unique(pairs)
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        if self.pairs.len() > WIDE {
            self.build_index();
        }
        self.place(key).map(|at| &self.pairs[at].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.place(key).map(|at| &mut self.pairs[at].1)
    }

    /// Replaces the value in place, or adds the key at the end.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        *self.slot(key) = value.into();
    }

    /// The value of `key`, which is added at the end as null if it is missing.
    pub fn slot(&mut self, key: &str) -> &mut Value {
        let at = self.place(key).unwrap_or_else(|| {
            if let Some(index) = self.index.get_mut() {
                index.0.insert(key.into(), self.pairs.len());
            }
            self.pairs.push((key.into(), Value::Null));
            self.pairs.len() - 1
        });
        &mut self.pairs[at].1
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let at = self.place(key)?;
        self.index.take();
        Some(self.pairs.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text, &Value)> {
        self.pairs.iter().map(|(key, value)| (key, value))
    }

    pub(super) fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + 4 + value.size()).sum()
    }

    fn of_unique(pairs: Vec<(Text, Value)>) -> Self {
        Self { pairs, index: OnceLock::new() }
    }

    #[cold]
    fn build_index(&self) {
        self.index.get_or_init(|| Box::new(Index(self.iter().map(|(key, _)| key.clone()).zip(0..).collect())));
    }

    fn place(&self, key: &str) -> Option<usize> {
        match self.index.get() {
            Some(index) => index.0.get(key).copied(),
            None => self.pairs.iter().position(|(known, _)| known == key),
        }
    }
}

impl Clone for Map {
    fn clone(&self) -> Self {
        self.with_room(0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_object_finds_its_keys_after_edits() {
        let mut map: Map = (0..1000i64).map(|number| (number.to_string(), number)).collect();
        assert_eq!(map.get("999"), Some(&Value::Int(999)));
        map.insert("added", true);
        assert_eq!(map.get("added"), Some(&Value::Bool(true)));
        map.remove("0");
        assert_eq!((map.get("0"), map.get("1")), (None, Some(&Value::Int(1))));
    }
}
