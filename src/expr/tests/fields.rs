use super::message;
use crate::expr::FieldPath;
use crate::message::Value;

fn path(text: &str) -> FieldPath {
    text.parse().unwrap()
}

#[test]
fn setting_a_field_creates_the_objects_on_its_way() {
    for (before, field, after) in [
        (r#"{"a":1,"b":2}"#, "data.a", r#"{"a":7,"b":2}"#),
        (r#"{"a":null}"#, "data.a.b['odd key']", r#"{"a":{"b":{"odd key":7}}}"#),
        (r#"{"list":[{}, 1]}"#, "data.list[0].x", r#"{"list":[{"x":7},1]}"#),
        ("not JSON", "data", "7"),
    ] {
        let mut edited = message(before);
        path(field).set(&mut edited, Value::Int(7)).unwrap();
        assert_eq!(edited.data.bytes(), after);
    }
}

#[test]
fn a_value_in_the_way_is_named_and_kept() {
    let before = r#"{"a": "x", "list": []}"#;
    for (field, reason) in [
        ("data.a.b", r#"cannot set data.a.b: data.a is the text "x", not an object"#),
        ("data.list[0]", "cannot set data.list[0]: data.list has a size of 0"),
        ("data.gone[0]", "cannot set data.gone[0]: data.gone is null, not a list"),
    ] {
        let mut edited = message(before);
        assert_eq!(path(field).set(&mut edited, Value::Null).unwrap_err().to_string(), reason);
        assert_eq!(edited.data.bytes(), before);
    }
}

#[test]
fn fields_and_items_are_removed_from_data_and_meta() {
    let mut edited = message(r#"{"a":{"b":1,"c":2},"list":[1,2]}"#);
    path("meta.headers.x").set(&mut edited, Value::Null).unwrap();
    for field in ["data.a.b", "data.list[0]", "data.gone.b", "meta.topic", "meta.headers.x"] {
        path(field).remove(&mut edited).unwrap();
    }
    assert_eq!(edited.data.bytes(), r#"{"a":{"c":2},"list":[2]}"#);
    assert_eq!(Value::Map(edited.meta.fields).to_string(), r#"{"headers":{}}"#);
}

#[test]
fn only_a_fixed_place_in_data_or_meta_can_be_written() {
    for text in
        ["", "temp", "meta", "meta.id", "meta['time'].x", "crosser.success", "data[data.k]", "data[-1]", "data.a + 1"]
    {
        assert!(text.parse::<FieldPath>().is_err(), "{text}");
    }
}
