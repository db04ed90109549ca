use std::{env, fs};

use serde_json::json;

use crate::flow::document::{SHARED, shape_of};
use crate::flow::{parse, reference, schema};
use crate::module::Kind;
use crate::modules::CATALOG;
use crate::settings::Limits;

#[test]
fn the_committed_reference_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/modules.md");
    let page = reference(CATALOG);
    if env::var("UPDATE_DOCS").is_ok_and(|update| update == "1") {
        fs::write(path, &page).unwrap();
    }
    let committed = fs::read_to_string(path).unwrap();
    assert!(committed == page, "docs/modules.md is stale: run UPDATE_DOCS=1 cargo test --lib reference");
}

#[test]
fn the_reference_has_a_row_for_each_setting_and_the_shared_ones_once() {
    let page = reference(super::CATALOG);
    let rows = [
        "| [`send`](#send) | action | Sends things. |",
        "| `topic` | text |  | Either \\| or. |",
        "| `password` † | text |",
        "| `method` | `GET` or `POST` |",
        "| `tags[].every` | a duration | required |",
        "| `concurrency` | a whole number, from 1 to 1024 | `1` |",
        "| `retry.delay` | a duration | `1s` |",
    ];
    for row in rows {
        assert_eq!(page.matches(row).count(), 1, "{row} in {page}");
    }
}

#[test]
fn every_setting_of_every_module_is_explained_and_is_its_own() {
    for module in CATALOG {
        let shape = shape_of(module);
        assert!(shape.description.is_some(), "{} has no doc comment", module.name);
        for field in shape.fields() {
            let is_shared = field.name == "type" || SHARED.fields().iter().any(|shared| shared.name == field.name);
            assert!(!is_shared, "{}.{} hides a shared setting", module.name, field.name);
            assert!(field.shape.description.is_some(), "{}.{} has no doc comment", module.name, field.name);
        }
    }
}

#[test]
fn every_example_has_valid_settings() {
    for module in CATALOG {
        let from = if module.kind == Kind::Source { "" } else { "from: elsewhere" };
        let settings = module.example.settings.replace('\n', "\n    ");
        let flow = format!("id: a\nmodules:\n  it:\n    type: {}\n    {from}\n    {settings}", module.name);
        let mut faults = parse(&flow, CATALOG, &Limits::default()).err().map_or(Vec::new(), |faults| faults.0);
        // It stands alone, so its wires are no concern.
        faults.retain(|fault| fault.line > 5 || fault.line == 3 && !fault.message.starts_with("nothing is wired"));
        assert_eq!(faults, [], "{}", module.name);
    }
}

#[test]
fn the_schema_gives_each_type_its_own_keys_and_the_shared_ones() {
    let schema = schema(super::CATALOG);
    assert_eq!((&schema["required"], &schema["additionalProperties"]), (&json!(["id", "modules"]), &json!(false)));
    let module = &schema["properties"]["modules"]["additionalProperties"];
    assert_eq!(module["properties"]["concurrency"]["maximum"], 1024);
    let [feed, _, switch, ..] = &module["allOf"].as_array().unwrap()[..] else { panic!("a branch for each type") };
    let allows = |branch: &serde_json::Value, key: &str| {
        branch["then"]["propertyNames"]["enum"].as_array().unwrap().contains(&key.into())
    };
    assert_eq!(switch["if"]["properties"]["type"]["const"], "switch");
    assert_eq!(
        ["type", "from", "retry", "cases", "keeps"].map(|key| allows(switch, key)),
        [true, true, true, true, false]
    );
    assert_eq!(["from", "keeps"].map(|key| allows(feed, key)), [false, true]);
    assert_eq!(switch["then"]["allOf"][0]["required"], json!(["cases"]));
}
