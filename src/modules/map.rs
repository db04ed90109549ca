//! `map`: sets and removes fields.

use schemars::JsonSchema;
use serde::Deserialize;

use super::in_order::InOrder;
use crate::expr::{Draft, Expr, FieldPath};
use crate::message::Message;
use crate::module::{
    Context, Example, Failure, Instance, Kind, Module, Output, Port, SettingFault, Transform, Verdict,
};

/// Sets fields of `data` or `meta`, then removes others. A payload that it does not change stays
/// the same byte for byte.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Map {
    /// Each field and the expression that gives its value. They are set in order, and each
    /// expression sees the fields before it. Missing objects on the way are created.
    #[serde(default)]
    set: InOrder<FieldPath, Expr>,
    /// The fields to remove afterwards. One that is not there is no error.
    #[serde(default)]
    remove: Vec<FieldPath>,
}

impl Module for Map {
    const TYPE: &'static str = "map";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "set:\n  data.temp_f: data.temp_c * 1.8 + 32\n  data.device_id: data.device\nremove: [data.device]",
        input: r#"{"device":"press-1","temp_c":70}"#,
        output: r#"{"temp_c":70,"temp_f":158.0,"device_id":"press-1"}"#,
    };

    fn check(&self) -> Vec<SettingFault> {
        if self.set.0.is_empty() && self.remove.is_empty() {
            vec![SettingFault::new(&[], "a map needs `set`, `remove` or both")]
        } else if self.remove.iter().any(|path| path.to_string() == "data") {
            vec![SettingFault::new(&["remove"], "a message always has `data`: set it to null or {} instead")]
        } else {
            Vec::new()
        }
    }

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Transform(Box::new(self.clone())))
    }
}

impl Transform for Map {
    fn apply(&self, message: &Message) -> Verdict {
        let mut draft = Draft::new(message, self.set.0.len());
        for (path, expr) in &self.set.0 {
            draft.set(path, draft.eval(expr)?)?;
        }
        for path in &self.remove {
            draft.remove(path)?;
        }
        Ok(Output::One(Port::MAIN, draft.finish()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::tests::{message, outputs, settings};

    fn mapped(yaml: &str, input: &Message) -> Message {
        outputs(&settings::<Map>(yaml), input).remove(0)
    }

    #[test]
    fn each_field_sees_the_earlier_ones_and_removal_comes_last() {
        let input = message(r#"{"a":1,"n":{"x":1}}"#);
        let yaml = "remove: [data.b, data.gone]\nset: { data.b: data.a + 1, meta.c: data.b * 10, data.n.y: meta.c, data.a: 0 }";
        let output = mapped(yaml, &input);
        assert_eq!(output.data.bytes(), r#"{"a":0,"n":{"x":1,"y":20}}"#);
        assert_eq!(output.meta.id, input.meta.id);
        assert_eq!(input.data.value().unwrap().to_string(), r#"{"a":1,"n":{"x":1}}"#);
        assert!(input.meta.fields.get("c").is_none());
    }

    #[test]
    fn a_payload_that_is_not_changed_stays_byte_for_byte() {
        let loose = "{ \"a\" : 1.50 }\n";
        assert_eq!(mapped("set: { meta.a: data.a }\nremove: [data.b]", &message(loose)).data.bytes(), loose);
        assert_eq!(mapped("set: { meta.a: 1 }\nremove: [meta.topic]", &message("not JSON")).data.bytes(), "not JSON");
    }

    #[test]
    fn the_whole_payload_can_be_replaced_by_an_object_written_in_yaml() {
        let output =
            mapped("set:\n  data: { from: meta.topic, ok: true, tags: [\"'a'\", 1 + 1] }", &message("not JSON"));
        assert_eq!(output.data.bytes(), r#"{"from":"plant/a/temp","ok":true,"tags":["a",2]}"#);
    }

    #[test]
    fn a_map_must_do_something_and_keep_data() {
        assert_eq!(settings::<Map>("{}").check().len(), 1);
        assert_eq!(settings::<Map>("remove: [data]").check()[0].path, ["remove"]);
    }
}
