//! The JSON Schema of flow files, for editors.

use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::document::{Header, SHARED, shape_of};
use super::hosting::Shared;
use super::shape;
use crate::message::ModuleKey;
use crate::module::{Catalog, Kind};

/// In draft 7, which the most editors understand. It spells each word one way, and leaves the
/// wiring unchecked.
pub fn schema(catalog: Catalog) -> Value {
    let mut generator = shape::generator();
    let mut module = Shared::json_schema(&mut generator).to_value();
    let mut choices = Vec::new();
    let mut branches = Vec::new();
    for module_type in catalog {
        let mut own = (module_type.schema)(&mut generator).to_value();
        let shape = shape_of(module_type);
        choices.push(json!({ "const": module_type.name, "description": shape.description.as_deref().unwrap_or("") }));

        // The shared settings stand in the same map, so a module's own schema must not close it.
        open(&mut own);
        let is_source = module_type.kind == Kind::Source;
        let keys = shape.fields().iter().chain(SHARED.fields()).map(|field| field.name.as_str());
        let keys: Vec<_> = keys.filter(|key| !is_source || *key != "from").chain(["type"]).collect();
        let required: &[&str] = if is_source { &[] } else { &["from"] };
        branches.push(json!({
            "if": { "properties": { "type": { "const": module_type.name } }, "required": ["type"] },
            "then": { "allOf": [own], "propertyNames": { "enum": keys }, "required": required },
        }));
    }
    module["description"] = "A module: its type, its own settings, and those that every module has.".into();
    module["properties"]["type"] = json!({ "description": "What the module does.", "oneOf": choices });
    module["required"] = json!(["type"]);
    module["allOf"] = branches.into();

    let mut flow = Map::from_iter([
        ("$schema".into(), generator.settings().meta_schema.as_deref().into()),
        ("title".into(), "Millrace flow".into()),
    ]);
    let mut header = Header::json_schema(&mut generator).to_value();
    header["properties"]["modules"] = json!({
        "description": "The modules, each under its key.",
        "type": "object",
        "minProperties": 1,
        "propertyNames": generator.subschema_for::<ModuleKey>(),
        "additionalProperties": module,
    });
    header["required"] = json!(["id", "modules"]);
    header["additionalProperties"] = false.into();
    flow.extend(header.as_object_mut().map(std::mem::take).unwrap_or_default());
    flow.insert("definitions".into(), generator.take_definitions(true).into());
    flow.into()
}

fn open(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.shift_remove("additionalProperties");
    schema.shift_remove("unevaluatedProperties");
    for key in ["allOf", "anyOf", "oneOf"] {
        schema.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(open);
    }
}
