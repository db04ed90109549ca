mod fields;
mod functions;
mod language;
mod limits;
mod templates;

use super::Expr;
use crate::message::{Data, Format, Map, Message};

const READING: &str = r#"{
    "temp": 71.5, "count": 7, "text": "70", "name": "Press 1", "none": null, "on": true, "odd key": 1,
    "list": [3, 1, 2], "mixed": [1, "a", null], "nested": {"z": 1, "a": {"b": 2}},
    "big": 9007199254740993, "huge": 18446744073709551615, "rows": [{"t": 1}, {"t": "2"}, {}]
}"#;

fn message(json: &str) -> Message {
    let arrived = "2027-01-02T10:00:00+01:00".parse().unwrap();
    Message::arrived(arrived, Data::raw(json.to_owned(), Format::Json), Map::from_iter([("topic", "plant/a/temp")]))
}

fn eval(source: &str, message: &Message) -> Result<String, String> {
    let expr: Expr = source.parse().map_err(|error| format!("invalid: {error}"))?;
    expr.eval(message).map(|value| serde_json::to_string(&value).unwrap()).map_err(|error| error.to_string())
}

/// Each line is `expression => its JSON`, or `expression !! part of its error`.
#[track_caller]
fn check(table: &str) {
    let (reading, mut wrong) = (message(READING), Vec::new());
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (source, expected) = line.split_once(" => ").or_else(|| line.split_once(" !! ")).unwrap();
        match eval(source, &reading) {
            Ok(value) if line.contains(" => ") && value == expected => {}
            Err(error) if !line.contains(" => ") && error.contains(expected) => {}
            other => wrong.push(format!("{line}\n    gave {other:?}")),
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
