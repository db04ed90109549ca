//! `split`: makes a message of each item of a list.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::Expr;
use crate::message::{Message, Value};
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Output, Port, Transform, Verdict};

/// Makes a message of each item of a list, in order. Each keeps the original's `meta`, and gets an
/// id of its own, `meta.index` (from 0) and `meta.count`. An empty list makes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Split {
    /// An expression that gives the list.
    #[serde(default = "whole_payload")]
    #[schemars(extend("default" = "data"))]
    items: Expr,
}

fn whole_payload() -> Expr {
    "data".parse().expect("`data` is an expression")
}

impl Module for Split {
    const TYPE: &'static str = "split";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "items: \"data.readings.map(r, {'device': data.device, 'temp_c': r})\"",
        input: r#"{"device":"press-1","readings":[70.5,71]}"#,
        output: concat!(r#"{"device":"press-1","temp_c":70.5}"#, "\n", r#"{"device":"press-1","temp_c":71}"#),
    };

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Transform(Box::new(Splitter { items: self.items.clone(), maker: cx.id.to_string().into() })))
    }
}

struct Splitter {
    items: Expr,
    /// Keeps the ids apart when two modules split the same message.
    maker: Arc<str>,
}

impl Transform for Splitter {
    fn apply(&self, message: &Message) -> Verdict {
        let items = match self.items.eval(message)? {
            Value::List(items) if items.is_empty() => return Ok(Output::Nothing),
            Value::List(items) => items,
            other => return Err(Failure::permanent(format_args!("`{}` is {}, not a list", self.items, other.kind()))),
        };
        let (whole, maker, count) = (message.clone(), self.maker.clone(), items.len() as u64);
        let parts = (0..count).map(move |index| {
            let mut fields = whole.meta.fields.with_room(2);
            fields.insert("index", index);
            fields.insert("count", count);
            let mut part = whole.with_data(items[index as usize].clone());
            part.meta.id = whole.meta.id.derive(&maker, index);
            part.meta.fields = fields.into();
            part
        });
        Ok(Output::Many(Port::MAIN, Box::new(parts)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::tests::{message, outputs};

    fn splitter(maker: &str) -> Splitter {
        Splitter { items: whole_payload(), maker: maker.into() }
    }

    #[test]
    fn each_part_knows_its_place_and_gets_the_same_id_when_it_is_made_again() {
        let whole = message("[7,7]");
        let parts = outputs(&splitter("flow.a"), &whole);
        let fields = Value::Map(parts[1].meta.fields.clone());
        assert_eq!(fields.to_string(), r#"{"topic":"plant/a/temp","index":1,"count":2}"#);

        let ids = |maker| outputs(&splitter(maker), &whole).iter().map(|part| part.meta.id).collect::<Vec<_>>();
        assert_eq!(ids("flow.a"), ids("flow.a"));
        let all: std::collections::HashSet<_> =
            [ids("flow.a"), ids("flow.b"), vec![whole.meta.id]].concat().into_iter().collect();
        assert_eq!(all.len(), 5);
    }

    #[test]
    fn an_empty_list_makes_nothing_and_anything_else_fails() {
        assert!(matches!(splitter("a").apply(&message("[]")), Ok(Output::Nothing)));
        assert_eq!(splitter("a").apply(&message("{}")).err().unwrap().reason, "`data` is an object, not a list");
    }
}
