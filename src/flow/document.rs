//! Reads the top level of a flow file and each of its modules.

use std::ptr;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::conform::{Conform, Section};
use super::diagnostics::{Diagnostics, Faults, Place, Position};
use super::graph::{self, Draft};
use super::hosting::Shared;
use super::setting::Setting;
use super::shape::{Field, Shape};
use super::yaml::{self, Content, Entry};
use super::{Flow, files};
use crate::message::{FlowId, ModuleKey};
use crate::module::{Catalog, ModuleType, SettingFault};
use crate::settings::Limits;

/// A Millrace flow: modules, and the wires between them.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    /// Names the flow, and its queues and dead letters, in all its versions.
    id: FlowId,
    /// Shown in logs, notifications and the console. By default, the id.
    name: Option<String>,
    /// What the flow is for.
    #[schemars(extend("x-prose" = true))]
    description: Option<String>,
    /// Whether the flow stops, and stays stopped, when a module reaches Error.
    #[serde(default)]
    halt_on_error: bool,
    /// Where an editor finds the output of `millrace schema`.
    #[serde(rename = "$schema")]
    #[expect(dead_code, reason = "it is for editors")]
    schema: Option<String>,
}

static HEADER: LazyLock<Shape> = LazyLock::new(|| Shape::of_settings(Header::json_schema));
pub(super) static SHARED: LazyLock<Shape> = LazyLock::new(|| Shape::of_settings(Shared::json_schema));

/// `modules` and `type` decide how the rest is read, so they are read apart. They are fields as
/// well, so that a misspelling finds them.
static MODULES: LazyLock<[Field; 1]> = LazyLock::new(|| read_apart("modules"));
static TYPE: LazyLock<[Field; 1]> = LazyLock::new(|| read_apart("type"));

fn read_apart(name: &str) -> [Field; 1] {
    [Field { name: name.into(), required: false, shape: Shape::default() }]
}

/// Making a schema takes longer than reading a flow, so each type's is made once.
pub(super) fn shape_of(module_type: &'static ModuleType) -> Arc<Shape> {
    static SHAPES: LazyLock<Mutex<HashMap<usize, Arc<Shape>>>> = LazyLock::new(Mutex::default);
    let make = || Shape::of_settings(module_type.schema).into();
    SHAPES.lock().entry(ptr::from_ref(module_type).addr()).or_insert_with(make).clone()
}

/// Reads and checks a flow file, in YAML or JSON.
pub fn parse(text: &str, catalog: Catalog, limits: &Limits) -> Result<Flow, Diagnostics> {
    let mut reader = Reader { catalog, faults: Faults::default(), fingerprint: Xxh3::new() };
    match reader.flow(text, limits) {
        Some(flow) if reader.faults.is_empty() => Ok(flow),
        _ => Err(reader.faults.finish()),
    }
}

struct Reader {
    catalog: Catalog,
    faults: Faults,
    fingerprint: Xxh3,
}

impl Reader {
    fn flow(&mut self, text: &str, limits: &Limits) -> Option<Flow> {
        let top = Place::unnamed(Position::START);
        if let Err(fault) = files::decode(text.as_bytes(), limits) {
            self.faults.add(&top, fault);
            return None;
        }
        let root = yaml::read(text, limits, &mut self.faults)?;
        let top = top.moved_to(root.at);
        let entries = self.conform().entries(&root, &top, "a flow, which is a map with `id` and `modules`")?;

        let mut sections = [Section::new(HEADER.fields()), Section::new(&*MODULES)];
        self.conform().sections(entries.iter().filter(|entry| entry.key != "modules"), &mut sections, &top, false);
        let [mut header, misspelt] = sections;
        header.settings.retain(|setting| setting.key != "$schema");
        let mut header = header.into_setting(top.clone());
        let parsed = header.parse(deserialize::<Header>, &mut self.faults);
        self.absorb(&header.to_value());

        let Some(modules) = entries.iter().find(|entry| entry.key == "modules") else {
            if misspelt.lost.is_empty() {
                self.faults.advise(&top, "`modules` is missing", "it takes a map of modules, each under its key");
            }
            return None;
        };
        let place = top.field("modules", modules.at);
        let entries = self.conform().entries(&modules.value, &place, "a map of modules, each under its key")?;
        let drafts = entries.iter().map(|entry| self.module(entry, place.field(&entry.key, entry.at))).collect();
        let modules = graph::connect(drafts, &place, &mut self.faults)?;

        let Header { id, name, description, halt_on_error, .. } = parsed?;
        let name = name.unwrap_or_else(|| id.to_string());
        Some(Flow { id, name, description, halt_on_error, modules, fingerprint: self.fingerprint.digest128() })
    }

    fn module(&mut self, module: &Entry<'_>, place: Place) -> Draft {
        let mut draft = Draft::unknown(&module.key, place.clone());
        if let Err(invalid) = module.key.parse::<ModuleKey>() {
            self.faults.add(&place, invalid);
        }
        let Some(entries) = self.conform().entries(&module.value, &place, "a map with `type` and its settings") else {
            return draft;
        };
        let type_entry = entries.iter().find(|entry| entry.key == "type");
        draft.module_type = type_entry.and_then(|entry| self.module_type(entry, &place));
        let own_shape = draft.module_type.map(shape_of).unwrap_or_default();

        // With no type, a key that is not shared cannot be judged, unless it is `type` misspelt.
        let is_judged = |entry: &&Entry<'_>| match draft.module_type {
            Some(_) => entry.key != "type",
            None if type_entry.is_none() && strsim::osa_distance(&entry.key.to_lowercase(), "type") <= 1 => true,
            None => SHARED.fields().iter().any(|field| field.name == entry.key),
        };
        let mut sections = [Section::new(own_shape.fields()), Section::new(SHARED.fields()), Section::new(&*TYPE)];
        self.conform().sections(entries.iter().filter(is_judged), &mut sections, &place, false);
        let [own, shared, misspelt] = sections;
        if type_entry.is_none() && misspelt.lost.is_empty() {
            self.faults.unknown(&place, "`type` is missing", "", self.catalog.iter().map(|known| known.name));
        }

        draft.lost_persistent = shared.lost.contains(&"persistent");
        draft.lost_wires = shared.lost.contains(&"from");
        let mut shared = shared.into_setting(place.clone());
        if let Some(from) = shared.get("from") {
            draft.lost_wires |= from.damaged;
            let wires = std::iter::once(from).chain(from.children());
            draft.wires = wires.filter_map(|wire| Some((wire.as_str()?.to_owned(), wire.place.clone()))).collect();
        }
        draft.shared = shared.parse(deserialize::<Shared>, &mut self.faults).unwrap_or_default();
        self.report(draft.shared.check(), &shared);

        let mut own = own.into_setting(place);
        if let Some(module_type) = draft.module_type {
            let blueprint = own.parse(module_type.parse, &mut self.faults).filter(|_| !own.damaged);
            self.report(blueprint.as_ref().map(|blueprint| blueprint.check()).unwrap_or_default(), &own);
            draft.built = blueprint.map(|blueprint| (blueprint.profile(), blueprint));
            self.absorb(
                &vec![module.key.as_ref().into(), module_type.name.into(), shared.to_value(), own.to_value()].into(),
            );
        }
        draft.written = Some(shared);
        draft
    }

    fn module_type(&mut self, entry: &Entry<'_>, module: &Place) -> Option<&'static ModuleType> {
        let name = match &entry.value.content {
            Content::Scalar { text, .. } => text.as_ref(),
            Content::Broken => return None,
            _ => "",
        };
        let found = self.catalog.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        if found.is_none() {
            let known = self.catalog.iter().map(|known| known.name);
            let place = module.field("type", entry.value.at);
            self.faults.unknown(&place, format_args!("unknown type `{name}`"), name, known);
        }
        found
    }

    fn report(&mut self, faults: Vec<SettingFault>, settings: &Setting) {
        for fault in faults {
            if self.faults.is_full() {
                break;
            }
            self.faults.add(&settings.place_of(fault.path.iter().map(String::as_str)), fault.reason);
        }
    }

    fn absorb(&mut self, value: &Value) {
        self.fingerprint.update(value.to_string().as_bytes());
    }

    fn conform(&mut self) -> Conform<'_> {
        Conform { faults: &mut self.faults }
    }
}

fn deserialize<T: for<'de> Deserialize<'de>>(
    value: &Value,
) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    serde_path_to_error::deserialize(value)
}
