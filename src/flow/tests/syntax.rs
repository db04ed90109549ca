use proptest::prelude::*;
use serde_json::{Value, json};

use super::catalog::HANDED;
use super::{action, fault, faults_of, parse, with_modules, with_settings};

const YAML: &str = "\
id: press-line
modules:
  in: { type: feed }
  out:
    type: send
    from: [in]
    topic: plant/#
    set:
      data.b: data.a * 2
    data: { n: 1.5, text: \"Öl 😀\", list: [true, null] }
    retry: &retry { max: 3, delay: 1s }
";

const JSON: &str = "{\n\t\"$schema\": \"flow.schema.json\",\n\t\"id\": \"press-line\",\n\t\"modules\": {\n\t\t\"in\": \
{\"type\":\"feed\"},\n\t\t\"out\":\t{\"type\":\"send\",\"from\":[\"in\"],\"topic\":\"plant\\/#\",\"set\":{\"data.b\":\
\"data.a * 2\"},\"data\":{\"n\":1.5,\"text\":\"\\u00d6l \\ud83d\\ude00\",\"list\":[true,null]},\"retry\":{\"max\":3,\
\"delay\":\"1s\"}}\n\t}\n}";

#[track_caller]
fn handed(settings: &[&str]) -> Value {
    action(settings);
    HANDED.take()
}

fn fingerprint(text: &str) -> u128 {
    parse(text).unwrap().fingerprint()
}

#[test]
fn the_fingerprint_ignores_how_a_flow_is_written() {
    let commented = format!("# A note\n---\n{}\n---\n", YAML.replace(": send\n", ":   send  # why\n\n"));
    let windows = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    for same in [JSON, &commented, &windows, &format!("\u{feff}{}", JSON.replace('\n', "\r\n"))] {
        assert_eq!(fingerprint(same), fingerprint(YAML), "{same}");
    }
}

#[test]
fn the_fingerprint_sees_every_change_of_meaning() {
    let edits = [("press-line", "other"), ("out:", "to:"), ("* 2", "* 3"), ("max: 3", "max: 4"), ("1.5", "'1.5'")];
    for (old, new) in edits {
        assert_ne!(fingerprint(&YAML.replace(old, new)), fingerprint(YAML), "{new}");
    }
    let ordered = |set| fingerprint(&with_settings(&[set]));
    assert_ne!(ordered("set: { data.a: 1, data.b: 2 }"), ordered("set: { data.b: 2, data.a: 1 }"));
}

#[test]
fn windows_line_ends_do_not_reach_a_block_of_text() {
    parse(&with_settings(&["topic: |", "  a", "  b"]).replace('\n', "\r\n")).unwrap();
    assert_eq!(HANDED.take()["topic"], "a\nb\n");
}

#[test]
fn what_looks_like_a_number_or_a_boolean_is_text_where_text_is_meant() {
    for text in ["on", "no", "007", "1e3", "1.10", "true", "0x1F", "12:30", "2027-01-02", ".inf"] {
        assert_eq!(handed(&[&format!("topic: {text}")])["topic"], text);
    }
    let flow = parse("id: 007\nmodules:\n  on: { type: feed }\n  1e3: { type: step, from: on, name: no }").unwrap();
    assert_eq!([flow.id.as_str(), flow.modules[1].key.as_str(), &flow.modules[1].name], ["007", "1e3", "no"]);
}

#[test]
fn free_data_is_typed_as_in_json_and_keeps_its_order() {
    let data =
        "data: { z: on, y: 007, x: 1e3, w: '5', v: -5, u: True, t: ~, s: 18446744073709551615, r: !!str 1, q: 0.1 }";
    let expected = json!({"z": "on", "y": "007", "x": 1e3, "w": "5", "v": -5, "u": true, "t": null, "s": u64::MAX, "r": "1", "q": 0.1});
    assert_eq!(handed(&[data])["data"].to_string(), expected.to_string());
}

#[test]
fn a_number_that_cannot_be_kept_is_refused() {
    for number in ["18446744073709551616", "1e999", ".nan"] {
        assert!(fault(&[&format!("data: {{ a: {number} }}")]).contains("does not fit"), "{number}");
    }
}

#[test]
fn a_switch_takes_the_usual_words() {
    for (word, meaning) in [("yes", true), ("On", true), ("TRUE", true), ("no", false), ("off", false)] {
        assert_eq!(handed(&[&format!("retain: {word}")])["retain"], meaning);
    }
    assert_eq!(fault(&["retain: maybe"]), "7:13: modules.out.retain: expected true or false, found `maybe`");
}

#[test]
fn text_that_yaml_reads_as_something_else_is_told_to_take_quotes() {
    let values = [
        "{{ data.id }}",
        "{{ data.id }}/state",
        "{ a }",
        "#",
        "#/state",
        "!data.ok",
        "!has(data.x) && data.y",
        "data.ok ? 1 : 2",
        "'a' == data.x",
        "*/5 * * * *",
        "@daily",
    ];
    for value in values {
        let fault = fault(&[&format!("topic: {value}"), "retain: true"]);
        assert!(fault.starts_with("7:") && fault.contains("quotes"), "{value}: {fault}");
    }
    assert!(fault(&["topic: plant/ #"]).ends_with("write \"plant/#\""));
    assert!(fault(&[r#"topic: "C:\Users\data""#]).ends_with("use single quotes"));
}

#[test]
fn a_tab_in_the_indentation_is_named() {
    let faults = faults_of("id: test\nmodules:\n\tin: { type: feed }\n");
    assert!(faults.len() == 1 && faults[0].starts_with("3:") && faults[0].ends_with("not tabs"), "{faults:?}");
}

#[test]
fn faulty_json_is_called_json() {
    let faults = faults_of(&JSON.replace("\"press-line\",", "\"press-line\""));
    assert!(faults.len() == 1 && faults[0].contains("invalid JSON") && faults[0].contains("comma"), "{faults:?}");
}

#[test]
fn what_comes_with_pasted_text_is_named() {
    let cases = [
        (format!("```yaml\n{YAML}```\n"), "remove the ``` lines around the flow"),
        (YAML.replace("id: ", "id:\u{a0}"), "line 1 has a no-break space where a plain one belongs"),
        (format!("// A note\n{JSON}"), "JSON has no comments, so remove line 1"),
    ];
    for (text, advice) in cases {
        let faults = faults_of(&text);
        assert!(faults.len() == 1 && faults[0].ends_with(advice), "{faults:?}");
    }
}

#[test]
fn a_repeated_key_names_both_lines() {
    let expected = "8:5: modules.out.topic: this key is already on line 7; remove or rename one";
    assert_eq!(fault(&["topic: a", "topic: b"]), expected);
}

#[test]
fn a_file_holds_exactly_one_flow() {
    let twice = faults_of(&format!("{YAML}---\n{YAML}"));
    assert_eq!(twice, ["13:1: a second document starts here; keep each flow in a file of its own"]);
    for empty in ["", "# nothing\n", "---\n"] {
        assert_eq!(faults_of(empty), ["1:1: the file is empty; a flow needs `id` and `modules`"]);
    }
    assert_eq!(faults_of("- a"), ["1:1: expected a flow, which is a map with `id` and `modules`, found a list"]);
}

#[test]
fn anchors_and_merge_keys_share_settings() {
    let flow = with_modules(&[
        "in: { type: feed }",
        "a: &a { type: send, from: in, concurrency: 2, retry: &retry { max: 9 } }",
        "b: { concurrency: 3, <<: [{ delay: 1s }, *a, { delay: 2s }] }",
        "c: { type: step, from: in, retry: *retry }",
    ]);
    let modules = parse(&flow).unwrap().modules;
    let b = &modules[2].hosting;
    assert_eq!((b.concurrency, b.retry.max, b.delay.as_secs(), modules[3].hosting.retry.max), (3, 9, 1, 9));
    assert!(fault(&["data: &a { a: *a }"]).contains("alias"));
}

#[test]
fn diagnostics_render_as_lines_that_an_editor_can_follow() {
    let faults = parse(&with_settings(&["topik: a", "\"\\e[2J\\n\": b"])).unwrap_err();
    let rendered = faults.render("line.yaml");
    let lines: Vec<_> = rendered.lines().collect();
    assert_eq!(lines[0], "line.yaml:7:5: modules.out.topik: unknown key; did you mean `topic`?");
    assert!(lines.len() == 2 && lines[1].starts_with(r"line.yaml:8:5: modules.out.\u{1b}[2J\n: "), "{rendered}");
    let first = json!({"line": 7, "column": 5, "key": "modules.out.topik", "message": "unknown key", "suggestion": "did you mean `topic`?"});
    assert_eq!(serde_json::to_value(&faults).unwrap()[0], first);
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn a_mangled_file_gives_a_flow_or_located_faults(
        original in prop::sample::select(&[YAML, JSON][..]),
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..6usize, r#"[\[\]{}:,&*!|>#'"%@?.\-\n\r\t a0é\x00]{0,3}|<<: |\*retry|---\n|out|\$\{env:"#),
            1..5,
        ),
    ) {
        let mut text: Vec<_> = original.chars().collect();
        for (at, cut, insert) in edits {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + cut), insert.chars());
        }
        let text = String::from_iter(text);
        match parse(&text) {
            Ok(flow) => prop_assert!(!flow.modules.is_empty()),
            Err(faults) => {
                let lines = text.split(['\n', '\r']).count() + 1;
                prop_assert!(!faults.0.is_empty());
                prop_assert!(faults.0.iter().all(|fault| (1..=lines).contains(&fault.line) && fault.column >= 1));
            }
        }
    }
}
