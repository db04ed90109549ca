//! The routes of every deployed flow, as a tree of path levels.

use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use super::inlet::Inlet;
use super::route::{Accepts, Level, Route, levels};
use crate::message::{FlowId, ModuleId, ModuleKey};

#[derive(Debug, thiserror::Error)]
#[error("{request} already belongs to {holder}: give {key} another path or method")]
pub struct RouteConflict {
    /// The module that asked.
    pub key: ModuleKey,
    pub holder: ModuleId,
    request: String,
}

#[derive(Default)]
pub(super) struct Table {
    root: Branch,
    flows: HashMap<FlowId, Vec<Arc<Entry>>>,
}

pub(super) struct Entry {
    pub id: ModuleId,
    pub route: Route,
    pub inlet: Arc<Inlet>,
}

#[derive(Default)]
struct Branch {
    entries: Vec<Arc<Entry>>,
    named: HashMap<String, Branch>,
    one: Option<Box<Branch>>,
    rest: Option<Box<Branch>>,
}

impl Table {
    pub fn check(&self, flow: &FlowId, routes: &[(ModuleKey, Route)]) -> Result<(), RouteConflict> {
        for (place, (key, route)) in routes.iter().enumerate() {
            let deployed = self.root.at(route.path.levels()).into_iter().flat_map(|branch| &branch.entries);
            let others = deployed.filter(|entry| entry.id.flow != *flow).map(|entry| (entry.id.clone(), &entry.route));
            let siblings = routes[..place].iter().filter(|(_, sibling)| sibling.path == route.path);
            let siblings = siblings.map(|(key, route)| (ModuleId { flow: flow.clone(), key: key.clone() }, route));
            for (holder, held) in others.chain(siblings) {
                if let Some(kind) = route.accepts.overlap(&held.accepts) {
                    return Err(RouteConflict { key: key.clone(), holder, request: format!("{kind} {}", route.path) });
                }
            }
        }
        Ok(())
    }

    /// A module inherits the inlet of the same key, or failing that of the same route, with the
    /// requests that wait in it. Inlets with no heir are closed.
    pub fn replace(&mut self, flow: &FlowId, routes: Vec<(ModuleKey, Route)>, new_inlet: impl Fn() -> Arc<Inlet>) {
        let mut old = self.flows.remove(flow).unwrap_or_default();
        old.iter().for_each(|entry| self.root.remove(entry.route.path.levels(), entry));

        let is_socket = |route: &Route| route.accepts == Accepts::WebSocket;
        let mut inherit = |is_heir: &dyn Fn(&Entry) -> bool| {
            old.iter().position(|entry| is_heir(entry)).map(|place| old.swap_remove(place).inlet.clone())
        };
        let by_key: Vec<_> = routes
            .iter()
            .map(|(key, route)| inherit(&|entry| entry.id.key == *key && is_socket(&entry.route) == is_socket(route)))
            .collect();
        for ((key, route), inlet) in routes.into_iter().zip(by_key) {
            let inlet = inlet.or_else(|| inherit(&|entry| entry.route == route)).unwrap_or_else(&new_inlet);
            let entry = Arc::new(Entry { id: ModuleId { flow: flow.clone(), key }, route, inlet });
            self.root.grow(entry.route.path.levels()).entries.push(entry.clone());
            self.flows.entry(flow.clone()).or_default().push(entry);
        }
        old.iter().for_each(|entry| entry.inlet.set_open(false));
    }

    pub fn inlet(&self, id: &ModuleId) -> Option<&Arc<Inlet>> {
        self.flows.get(&id.flow)?.iter().find(|entry| entry.id.key == id.key).map(|entry| &entry.inlet)
    }

    /// The first entry on this path that `wanted` takes. From left to right, a level's own name comes
    /// before `+`, and `+` before `#`.
    pub fn find(&self, path: &str, mut wanted: impl FnMut(&Accepts) -> bool) -> Option<Arc<Entry>> {
        self.root.visit(levels(path), &mut wanted).break_value().cloned()
    }
}

impl Branch {
    fn visit<'a, 'p>(
        &'a self,
        mut levels: impl Iterator<Item = &'p str> + Clone,
        wanted: &mut impl FnMut(&Accepts) -> bool,
    ) -> ControlFlow<&'a Arc<Entry>> {
        match levels.next() {
            None => self.pick(wanted)?,
            Some(level) => {
                let named = self.named.get(&*percent_decode_str(level).decode_utf8_lossy());
                for branch in named.into_iter().chain(self.one.as_deref()) {
                    branch.visit(levels.clone(), wanted)?;
                }
            }
        }
        self.rest.as_ref().map_or(ControlFlow::Continue(()), |rest| rest.pick(wanted))
    }

    fn pick(&self, wanted: &mut impl FnMut(&Accepts) -> bool) -> ControlFlow<&Arc<Entry>> {
        let found = self.entries.iter().find(|entry| wanted(&entry.route.accepts));
        found.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn at(&self, pattern: &[Level]) -> Option<&Self> {
        pattern.iter().try_fold(self, |branch, level| match level {
            Level::Exactly(name) => branch.named.get(name),
            Level::One => branch.one.as_deref(),
            Level::Rest => branch.rest.as_deref(),
        })
    }

    fn grow(&mut self, pattern: &[Level]) -> &mut Self {
        pattern.iter().fold(self, |branch, level| match level {
            Level::Exactly(name) => branch.named.entry(name.clone()).or_default(),
            Level::One => branch.one.get_or_insert_default(),
            Level::Rest => branch.rest.get_or_insert_default(),
        })
    }

    fn remove(&mut self, pattern: &[Level], entry: &Arc<Entry>) {
        let Some((level, deeper)) = pattern.split_first() else {
            return self.entries.retain(|other| !Arc::ptr_eq(other, entry));
        };
        let child = self.grow(&pattern[..1]);
        child.remove(deeper, entry);
        if child.entries.is_empty() && child.named.is_empty() && child.one.is_none() && child.rest.is_none() {
            match level {
                Level::Exactly(name) => drop(self.named.remove(name)),
                Level::One => self.one = None,
                Level::Rest => self.rest = None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::route::Method::{self, Get, Post};
    use super::*;

    fn routes(list: &[(&str, Method, &str)]) -> Vec<(ModuleKey, Route)> {
        let route = |method, path: &str| Route { path: path.parse().unwrap(), accepts: Accepts::Methods(vec![method]) };
        list.iter().map(|(key, method, path)| (key.parse().unwrap(), route(*method, path))).collect()
    }

    fn deploy(table: &mut Table, flow: &str, list: &[(&str, Method, &str)]) {
        table.replace(&flow.parse().unwrap(), routes(list), || Inlet::new(1, Arc::default()));
    }

    fn taker(table: &Table, method: Method, path: &str) -> Option<String> {
        table.find(path, |accepts| *accepts == Accepts::Methods(vec![method])).map(|entry| entry.id.key.to_string())
    }

    #[test]
    fn the_most_specific_route_that_takes_the_method_wins() {
        let mut table = Table::default();
        let list = [("all", Post, "/a/#"), ("any", Post, "/a/+/c"), ("own", Post, "a/b c/c"), ("get", Get, "/a/x/c")];
        deploy(&mut table, "f", &list);
        for (path, key) in [("/a/b%20c/c/", "own"), ("/a/x/c", "any"), ("/a/x/c/d", "all"), ("/a", "all")] {
            assert_eq!(taker(&table, Post, path).as_deref(), Some(key), "{path}");
        }
        assert_eq!(taker(&table, Post, "/b"), None);
    }

    #[test]
    fn only_the_same_path_and_method_in_another_module_is_a_conflict() {
        let mut table = Table::default();
        deploy(&mut table, "f", &[("in", Post, "/a/+")]);
        let check = |flow: &str, list| table.check(&flow.parse().unwrap(), &routes(list)).map_err(|it| it.to_string());
        assert_eq!(check("f", &[("other", Post, "/a/+")]), Ok(()));
        assert_eq!(check("g", &[("x", Get, "/a/+"), ("y", Post, "/a/b")]), Ok(()));
        assert!(check("g", &[("x", Post, "a/+/")]).unwrap_err().starts_with("POST /a/+ already belongs to f.in"));
        assert!(check("g", &[("x", Get, "/b"), ("y", Get, "/b")]).unwrap_err().contains("belongs to g.x"));
    }

    #[test]
    fn a_renamed_module_inherits_the_inlet_and_a_deleted_flow_leaves_nothing() {
        let mut table = Table::default();
        deploy(&mut table, "f", &[("in", Post, "/a/+/#")]);
        let inlet = table.inlet(&"f.in".parse().unwrap()).unwrap().clone();
        deploy(&mut table, "f", &[("renamed", Post, "/a/+/#")]);
        assert!(Arc::ptr_eq(&inlet, table.inlet(&"f.renamed".parse().unwrap()).unwrap()));
        deploy(&mut table, "f", &[]);
        assert!(table.flows.is_empty() && table.root.named.is_empty());
    }
}
