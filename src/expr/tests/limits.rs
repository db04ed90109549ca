use proptest::prelude::*;

use super::{READING, eval, message};
use crate::expr::{Template, functions};

#[test]
fn deep_or_huge_text_is_refused_and_the_deepest_allowed_runs() {
    let reading = message(READING);
    let shapes = [("(", ")"), ("[", "]"), ("abs(", ")"), ("{'a':", "}"), ("", "+1"), ("", ".a"), ("true?1:", "")];
    for (open, close) in shapes.into_iter().chain([("[1].map(x,", ")"), ("-(", ")"), ("(", "")]) {
        let nested = |levels| eval(&format!("{}data.count{}", open.repeat(levels), close.repeat(levels)), &reading);
        assert!(nested(1000).unwrap_err().starts_with("invalid: "), "{open}");
        assert!(nested(100_000).unwrap_err().contains("limit of 16384 bytes"), "{open}");
        assert!(matches!(close, "" | ".a") || nested(60).is_ok(), "{open}");
    }
    assert!(eval(&format!("{}1{}", "(".repeat(70), ")".repeat(70)), &reading).unwrap_err().contains("64 levels"));
    assert_eq!(eval(&format!("{}true", "data.count == 1 || ".repeat(500)), &reading).unwrap(), "true");
}

/// Any of these would pass the limit on work, or take minutes, if it were quadratic.
#[test]
fn a_long_list_or_a_wide_object_takes_linear_work() {
    let list: Vec<_> = (0..100_000).collect();
    let object: serde_json::Map<_, _> = list.iter().map(|it| (format!("k{it}"), (*it).into())).collect();
    let big = message(&serde_json::json!({ "list": list, "object": object }).to_string());
    for source in [
        "data.list.map(x, x - mean(data.list)).size() == 100000",
        "data.list.filter(x, x + 50000 in data.list).size() == 50000",
        "data.object.all(k, data.object[k] < size(data.list))",
        "data.list.all(x, data.list.exists(y, y <= x))",
        "merge(data.object, data.object) == data.object",
    ] {
        assert_eq!(eval(source, &big).unwrap(), "true", "{source}");
    }
}

#[test]
fn work_that_multiplies_is_stopped_before_it_fills_the_memory() {
    let big = message(&serde_json::json!({ "text": "a".repeat(1 << 20), "list": vec![0; 100_000] }).to_string());
    for source in [
        "data.text.replace('a', data.text)",
        "data.list.join(data.text)",
        "data.list.map(x, [bytes(data.text)])",
        "data.list.all(x, size([x, data.text]) > 0)",
    ] {
        assert!(eval(source, &big).unwrap_err().contains("limit of 500000000 steps"), "{source}");
    }
}

const PIECES: &[&str] = &[
    "data", "meta", ".", ".?", "list", "x", "(", ")", "[", "]", "{", "}", "{{", "}}", ",", ":", "?", "'", "\"", "\\",
    "r", "b", "é", "\n", " ", "1", "0x", "1e", "u", "-", "!", "&&", "==", " in ", "map", "has", "`", "//", "'''",
    "'\\u12'", "'\\777'",
];

const ARGUMENTS: &[&str] = &[
    "data.huge",
    "-9223372036854775808",
    "1e308",
    "-0.5",
    "0",
    "3",
    "null",
    "''",
    "'é€'",
    "'%s %c %#z'",
    "'%s'",
    "'UTC'",
    "'local'",
    "'u64le'",
    "'8210266876799'",
    "b'\\xff'",
    "[]",
    "data.mixed",
    "data.nested",
    "meta.time",
    "meta.time + 8.208e12",
    "date('+262142-12-31')",
    "timeOfDay('23:59:60')",
];

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_text_compiles_or_is_refused_with_a_reason(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..9)) {
        let text = pieces.concat();
        prop_assert_ne!(eval(&text, &message(READING)), Err("invalid: ".into()));
        if let Err(error) = format!("{{{{{text}}}}}").parse::<Template>() {
            prop_assert!(!error.to_string().is_empty());
        }
    }

    #[test]
    fn any_call_gives_a_value_or_names_its_function(
        name in prop::sample::select(functions::names().collect::<Vec<_>>()),
        arguments in prop::collection::vec(prop::sample::select(ARGUMENTS), 1..4),
    ) {
        if let Err(error) = eval(&format!("{name}({})", arguments.join(", ")), &message(READING)) {
            prop_assert!(error.starts_with("invalid: column 1") || error.starts_with(name), "{error}");
        }
    }
}
