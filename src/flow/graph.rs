//! Wires modules together, orders them, and settles what depends on their neighbours.

mod placement;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::ModuleSpec;
use super::diagnostics::{Faults, Place};
use super::hosting::Shared;
use super::setting::Setting;
use crate::module::{Blueprint, Kind, ModuleType, Port, Profile};

/// As much of a module as could be read. Whatever is missing has had its fault reported.
pub(super) struct Draft {
    key: String,
    place: Place,
    pub module_type: Option<&'static ModuleType>,
    pub built: Option<(Profile, Arc<dyn Blueprint>)>,
    pub shared: Shared,
    /// The shared settings as they were written.
    pub written: Option<Setting>,
    pub wires: Vec<(String, Place)>,
    pub lost_wires: bool,
    pub lost_persistent: bool,
}

impl Draft {
    pub fn unknown(key: &str, place: Place) -> Self {
        Self {
            key: key.into(),
            place,
            module_type: None,
            built: None,
            shared: Shared::default(),
            written: None,
            wires: Vec::new(),
            lost_wires: true,
            lost_persistent: true,
        }
    }

    fn profile(&self) -> Option<&Profile> {
        self.built.as_ref().map(|(profile, _)| profile)
    }

    fn is_source(&self) -> Option<bool> {
        self.module_type.map(|module_type| module_type.kind == Kind::Source)
    }

    fn place_of(&self, key: &str) -> Place {
        self.written.as_ref().map_or_else(|| self.place.clone(), |written| written.place_of([key]))
    }
}

/// In the order of [`Port`].
pub(super) fn port_names(profile: &Profile) -> impl Iterator<Item = &str> {
    ["", "failed"].into_iter().chain(profile.ports.iter().map(String::as_str))
}

/// `None` if there is any fault, here or earlier.
pub(super) fn connect(drafts: Vec<Draft>, place: &Place, faults: &mut Faults) -> Option<Vec<ModuleSpec>> {
    let mut graph = Graph::new(&drafts, faults);
    if drafts.iter().all(|draft| draft.is_source() == Some(false)) {
        graph.faults.advise(place, "the flow has no source", "add a module that brings messages in");
    }
    (0..drafts.len()).for_each(|module| graph.wire(module));
    graph.check_unwired_ports();
    graph.check_renames();
    let order = graph.order();
    graph.bypass(&order);
    let persistent = graph.persistence(&order);
    graph.check_placement(&order);
    let inputs = graph.inputs;
    if !faults.is_empty() {
        return None;
    }

    let mut drafts: Vec<_> = drafts.into_iter().map(Some).collect();
    let mut ranks = vec![0; drafts.len()];
    let mut modules: Vec<ModuleSpec> = Vec::with_capacity(drafts.len());
    for (rank, module) in order.into_iter().enumerate() {
        ranks[module] = rank;
        for wire in &inputs[module] {
            modules[ranks[wire.from]].outputs[wire.port.0].push(rank);
        }
        let Draft { key, module_type, built, mut shared, .. } = drafts[module].take()?;
        let (profile, blueprint) = built?;
        modules.push(ModuleSpec {
            key: key.parse().ok()?,
            name: shared.name.take().unwrap_or(key),
            module_type: module_type?,
            blueprint,
            outputs: vec![Vec::new(); port_names(&profile).count()],
            renamed_from: shared.renamed_from.take(),
            hosting: shared.into_hosting(&profile, persistent[module]),
            profile,
        });
    }
    Some(modules)
}

#[derive(Clone, Copy)]
struct Wire {
    from: usize,
    port: Port,
    /// Its place in the `from` that names it.
    index: usize,
}

/// What is true of the messages that leave a module.
#[derive(Clone, Copy, Default)]
struct Upstream {
    /// All are still kept by their sources.
    kept: bool,
    /// A caller waits for some.
    awaited: bool,
    /// A module whose persistent queue has cut some of them off from a waiting caller.
    cut_off_by: Option<usize>,
    /// A fault hides part of the answer.
    unsure: bool,
}

struct Graph<'d, 'r> {
    drafts: &'d [Draft],
    faults: &'r mut Faults,
    modules: HashMap<&'d str, usize>,
    ports: HashMap<(usize, &'d str), Port>,
    inputs: Vec<Vec<Wire>>,
    /// Names of ports that a faulty wire was probably meant for.
    meant_ports: HashSet<&'d str>,
}

impl<'d, 'r> Graph<'d, 'r> {
    fn new(drafts: &'d [Draft], faults: &'r mut Faults) -> Self {
        let mut ports = HashMap::default();
        for (module, profile) in drafts.iter().enumerate().filter_map(|(at, draft)| Some((at, draft.profile()?))) {
            let real = port_names(profile).enumerate().skip(usize::from(!profile.has_main_port));
            ports.extend(real.map(|(port, name)| ((module, name), Port(port))));
        }
        let modules = drafts.iter().map(|draft| draft.key.as_str()).zip(0..).collect();
        Self { drafts, faults, modules, ports, inputs: vec![Vec::new(); drafts.len()], meant_ports: HashSet::default() }
    }

    fn wire(&mut self, module: usize) {
        let draft = &self.drafts[module];
        match (draft.is_source(), draft.wires.is_empty()) {
            (Some(true), false) => {
                return self.faults.advise(&draft.place_of("from"), "a source takes no input", "remove `from`");
            }
            (Some(false), true) if !draft.lost_wires => {
                self.faults.advise(&draft.place, "nothing feeds this module", "name a module in its `from`");
            }
            _ => {}
        }
        let mut seen = HashSet::default();
        for (index, (text, place)) in draft.wires.iter().enumerate() {
            if !seen.insert(text) {
                self.faults.advise(place, format_args!("`{text}` is wired twice"), "remove one");
            } else if let Some((from, port)) = self.resolve(module, text, place) {
                self.inputs[module].push(Wire { from, port, index });
            }
        }
    }

    fn resolve(&mut self, to: usize, text: &'d str, place: &Place) -> Option<(usize, Port)> {
        // A key with a dot in it has its own fault.
        let halves = text.split_once('.').filter(|(_, port)| !port.is_empty() && !self.modules.contains_key(text));
        let (key, port) = halves.unwrap_or((text, ""));
        let Some(&from) = self.modules.get(key) else {
            let others =
                self.drafts.iter().enumerate().filter(|(at, _)| *at != to).map(|(_, draft)| draft.key.as_str());
            let message = format!("there is no module `{key}`");
            if text.contains(',') {
                self.faults.advise(place, message, format_args!("a list goes in brackets: [{text}]"));
            } else {
                self.faults.unknown(place, message, key, others);
            }
            self.meant_ports.insert(port);
            return None;
        };
        let Some(profile) = self.drafts[from].profile() else { return Some((from, Port::MAIN)) };
        let found = self.ports.get(&(from, port));
        if found.is_none() {
            let named = || port_names(profile).skip(1);
            if port.is_empty() {
                let example = named().nth(1).unwrap_or("failed");
                let advice = format_args!("name one of its ports, such as `{key}.{example}`");
                self.faults.advise(place, format_args!("`{key}` has no main port"), advice);
            } else {
                let meant = self.faults.unknown(place, format_args!("`{key}` has no port `{port}`"), port, named());
                self.meant_ports.extend(meant);
            }
        }
        Some((from, *found?))
    }

    fn check_unwired_ports(&mut self) {
        if self.drafts.iter().any(|draft| draft.lost_wires) {
            return;
        }
        let wired: HashSet<_> = self.inputs.iter().flatten().map(|wire| (wire.from, wire.port.0)).collect();
        for (module, draft) in self.drafts.iter().enumerate() {
            for (name, remedy) in draft.profile().into_iter().flat_map(|profile| &profile.must_wire) {
                let port = self.ports.get(&(module, name.as_str()));
                if port.is_some_and(|port| !wired.contains(&(module, port.0))) && !self.meant_ports.contains(&**name) {
                    let message = format_args!("nothing is wired to `{}.{name}`", draft.key);
                    self.faults.advise(&draft.place, message, remedy);
                }
            }
        }
    }

    fn check_renames(&mut self) {
        let mut heirs = HashMap::default();
        for draft in self.drafts {
            let Some(old) = &draft.shared.renamed_from else { continue };
            let place = draft.place_of("renamedFrom");
            if self.modules.contains_key(old.as_str()) {
                self.faults.add(&place, format_args!("`{old}` is still a module of this flow, and keeps its own data"));
            } else if let Some(heir) = heirs.insert(old, &draft.key) {
                self.faults.add(&place, format_args!("the data of `{old}` already moves to `{heir}`"));
            }
        }
    }

    /// Each module after all that feed it, and otherwise in the order of the file. A cycle is
    /// reported and then cut, so that what lies behind it is checked too.
    fn order(&mut self) -> Vec<usize> {
        let count = self.drafts.len();
        let mut followers = vec![Vec::new(); count];
        for (module, wires) in self.inputs.iter().enumerate() {
            wires.iter().for_each(|wire| followers[wire.from].push(module));
        }
        let mut waits: Vec<_> = self.inputs.iter().map(Vec::len).collect();
        let mut ready: BinaryHeap<_> = (0..count).filter(|module| waits[*module] == 0).map(Reverse).collect();
        let mut order = Vec::with_capacity(count);
        while order.len() < count && !self.faults.is_full() {
            let Some(Reverse(module)) = ready.pop() else {
                let (from, to) = self.cut_cycle(&waits);
                let before = followers[from].len();
                followers[from].retain(|follower| *follower != to);
                waits[to] -= before - followers[from].len();
                ready.extend((waits[to] == 0).then_some(Reverse(to)));
                continue;
            };
            order.push(module);
            for &follower in &followers[module] {
                waits[follower] -= 1;
                ready.extend((waits[follower] == 0).then_some(Reverse(follower)));
            }
        }
        order
    }

    /// With nothing ready, every module that waits does so for another that waits. Going upstream
    /// from any of them must therefore come round. Gives the ends of the wires that were removed.
    fn cut_cycle(&mut self, waits: &[usize]) -> (usize, usize) {
        let upstream = |module: usize| {
            let mut wires = self.inputs[module].iter().copied();
            wires.find(|wire| waits[wire.from] > 0).expect("a waiting module has a waiting input")
        };
        let mut module = waits.iter().position(|waits| *waits > 0).expect("a module is not yet in order");
        let mut visited = vec![false; waits.len()];
        while !std::mem::replace(&mut visited[module], true) {
            module = upstream(module).from;
        }
        let before = |at: &usize| Some(upstream(*at).from).filter(|from| *from != module);
        let mut cycle: Vec<_> = std::iter::successors(Some(module), before).collect();
        cycle.reverse();
        let first = (0..cycle.len()).min_by_key(|at| cycle[*at]).unwrap_or(0);
        cycle.rotate_left(first);
        let (to, wire) = (cycle[0], upstream(cycle[0]));
        let names: Vec<_> = cycle.iter().chain([&to]).map(|module| self.drafts[*module].key.as_str()).collect();
        let place = &self.drafts[to].wires[wire.index].1;
        self.faults.add(place, format_args!("the wires form a cycle: {}", names.join(" -> ")));
        self.inputs[to].retain(|input| input.from != wire.from);
        (wire.from, to)
    }

    /// What is wired to the main port of a module that works aside is fed by that module's own inputs.
    fn bypass(&mut self, order: &[usize]) {
        for &module in order {
            let mut direct = Vec::new();
            for wire in std::mem::take(&mut self.inputs[module]) {
                if wire.port == Port::MAIN && self.drafts[wire.from].profile().is_some_and(|it| it.works_aside) {
                    direct.extend(self.inputs[wire.from].iter().map(|input| Wire { index: wire.index, ..*input }));
                } else {
                    direct.push(wire);
                }
            }
            // Several ways round to one port are one wire, or a chain of such modules could double them at each step.
            let mut seen = std::collections::HashSet::new();
            direct.retain(|wire| seen.insert((wire.from, wire.port.0)));
            self.inputs[module] = direct;
        }
    }

    /// Whether each module is persistent. Checks replies too, since they depend on that.
    fn persistence(&mut self, order: &[usize]) -> Vec<bool> {
        let mut persistent = vec![false; self.drafts.len()];
        let mut leaving = vec![Upstream::default(); self.drafts.len()];
        for &module in order {
            let draft = &self.drafts[module];
            let Some(profile) = draft.profile() else {
                leaving[module].unsure = true;
                continue;
            };
            let inputs = || self.inputs[module].iter().map(|wire| leaving[wire.from]);
            let mut here = if draft.is_source() == Some(true) {
                Upstream { kept: profile.keeps_messages, awaited: profile.awaits_reply, ..Upstream::default() }
            } else {
                let all_wired = !draft.lost_wires && (1..=self.inputs[module].len()).contains(&draft.wires.len());
                Upstream {
                    kept: inputs().all(|input| input.kept),
                    awaited: inputs().any(|input| input.awaited),
                    cut_off_by: inputs().find_map(|input| input.cut_off_by),
                    unsure: !all_wired || draft.lost_persistent || inputs().any(|input| input.unsure),
                }
            };
            if profile.stateful && draft.shared.persistent == Some(false) {
                self.faults.advise(
                    &draft.place,
                    "a module with state is always persistent",
                    "remove `persistent: false`",
                );
            }
            persistent[module] = profile.stateful
                || draft.shared.persistent.unwrap_or(profile.works_aside || profile.persistent && !here.kept);
            if persistent[module] {
                here.kept = false;
                here.cut_off_by = here.cut_off_by.or(here.awaited.then_some(module));
            }
            if profile.replies && !here.unsure {
                self.check_reply(draft, here);
            }
            leaving[module] = here;
        }
        persistent
    }

    fn check_reply(&mut self, draft: &Draft, upstream: Upstream) {
        if !upstream.awaited {
            let advice = "set `reply: true` on the `http-in` that feeds it";
            self.faults.advise(&draft.place, "no source before this module waits for a reply", advice);
        } else if let Some(cut) = upstream.cut_off_by.map(|module| &self.drafts[module]) {
            let key = &cut.key;
            let message = format_args!("a reply cannot reach its caller from behind the persistent queue of `{key}`");
            let stateful = cut.profile().is_some_and(|profile| profile.stateful);
            let advice = if stateful {
                format!("reply before `{key}`, which has state")
            } else {
                format!("set `persistent: false` on `{key}`")
            };
            self.faults.advise(&draft.place, message, advice);
        }
    }
}
