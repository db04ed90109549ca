use super::{faults_of, parse, with_modules};

const FEED: &str = "in: { type: feed }";
const CALLED: &str = "in: { type: feed, reply: true }";
const SWITCH: &str = "s: { type: switch, from: in, cases: [hot, cold] }";

#[track_caller]
fn faults(modules: &[&str]) -> Vec<String> {
    faults_of(&with_modules(modules))
}

#[track_caller]
fn persistent(modules: &[&str]) -> Vec<String> {
    let modules = parse(&with_modules(modules)).unwrap().modules;
    modules.into_iter().filter(|module| module.hosting.persistent).map(|module| module.name).collect()
}

#[test]
fn modules_follow_what_feeds_them_and_otherwise_the_file() {
    let flow = with_modules(&[
        "last: { type: send, from: [s.cold, s.hot, in.failed, late] }",
        SWITCH,
        FEED,
        "rest: { type: step, from: [s.otherwise, s.hot] }",
        "late: { type: feed }",
    ]);
    let modules = parse(&flow).unwrap().modules;
    assert_eq!(modules.iter().map(|module| &module.name).collect::<Vec<_>>(), ["in", "s", "rest", "late", "last"]);
    assert_eq!(modules[0].outputs, [vec![1], vec![4]]);
    assert_eq!(modules[1].outputs, [vec![], vec![], vec![2, 4], vec![4], vec![2]]);
    assert_eq!(modules[1].port_names().collect::<Vec<_>>(), ["", "failed", "hot", "cold", "otherwise"]);
}

#[test]
fn a_faulty_wire_is_one_fault() {
    let cases = [
        ("ni", "4:26: modules.a.from: there is no module `ni`; did you mean `in`?"),
        ("in.fialed", "4:26: modules.a.from: `in` has no port `fialed`; did you mean `failed`?"),
        ("[in, in]", "4:31: modules.a.from[1]: `in` is wired twice; remove one"),
        ("'in, b'", "4:26: modules.a.from: there is no module `in, b`; a list goes in brackets: [in, b]"),
        ("[]", "4:3: modules.a: nothing feeds this module; name a module in its `from`"),
        (
            "{ in: a }",
            "4:20: modules.a.from: expected text or a list, found a map; if it is meant as text, put it in quotes",
        ),
    ];
    for (from, expected) in cases {
        let wired = format!("a: {{ type: step, from: {from} }}");
        assert_eq!(faults(&[FEED, &wired, "b: { type: send, from: a }"]), [expected]);
    }
}

#[test]
fn sources_and_only_sources_go_without_input() {
    assert_eq!(
        faults(&[FEED, "a: { type: feed, from: in }"]),
        ["4:26: modules.a.from: a source takes no input; remove `from`"]
    );
    assert!(faults(&[FEED, "a: { type: step }"])[0].contains("nothing feeds this module"));
    let expected = ["2:1: modules: the flow has no source; add a module that brings messages in"];
    assert_eq!(faults_of("id: a\nmodules: {}"), expected);
}

#[test]
fn each_cycle_is_named_and_what_follows_it_is_not_blamed() {
    let found = faults(&[
        FEED,
        "after: { type: step, from: c }",
        "a: { type: step, from: [in, c, c.failed] }",
        "b: { type: step, from: a }",
        "c: { type: step, from: b }",
        "d: { type: step, from: [c, d.failed] }",
    ]);
    let expected = [
        "5:31: modules.a.from[1]: the wires form a cycle: a -> b -> c -> a",
        "8:30: modules.d.from[1]: the wires form a cycle: d -> d",
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_port_that_would_lose_messages_must_be_wired() {
    assert_eq!(faults(&[FEED, SWITCH]), ["4:3: modules.s: nothing is wired to `s.otherwise`; wire it"]);
    for attempt in ["from: s.otherwize", "from: z.otherwise", "form: s.otherwise"] {
        assert_eq!(faults(&[FEED, SWITCH, &format!("a: {{ type: step, {attempt} }}")]).len(), 1, "{attempt}");
    }
}

#[test]
fn a_module_with_no_main_port_is_wired_by_name() {
    let found = faults(&[FEED, SWITCH, "a: { type: step, from: [s, s.otherwise] }"]);
    assert_eq!(found, ["5:27: modules.a.from[0]: `s` has no main port; name one of its ports, such as `s.hot`"]);
}

#[test]
fn the_ports_of_a_faulty_module_are_not_judged() {
    let found = faults(&[FEED, "s: { type: switch, from: in, case: [hot] }", "a: { type: answer, from: s.hot }"]);
    assert_eq!(found, ["4:32: modules.s.case: unknown key; did you mean `cases`?"]);
}

#[test]
fn what_follows_only_sources_that_keep_their_messages_is_not_persistent() {
    let found = persistent(&[
        "keeper: { type: feed, keeps: true }",
        "plain: { type: feed }",
        "step: { type: step, from: keeper }",
        "kept: { type: send, from: step }",
        "keptToo: { type: send, from: kept.failed }",
        "mixed: { type: send, from: [keeper, plain] }",
        "chosen: { type: step, from: keeper, persistent: true }",
        "behind: { type: send, from: chosen }",
    ]);
    assert_eq!(found, ["mixed", "chosen", "behind"]);
}

#[test]
fn a_reply_needs_a_caller_that_waits() {
    let answer = "answer: { type: answer, from: [a, b] }";
    assert_eq!(persistent(&[CALLED, "a: { type: send, from: in }", "b: { type: feed }", answer]), [""; 0]);
    let found = faults(&[FEED, "answer: { type: answer, from: in }"]);
    assert!(found.len() == 1 && found[0].contains("no source before this module waits for a reply"), "{found:?}");
    assert_eq!(faults(&["in: { type: feed, reply: perhaps }", "answer: { type: answer, from: in }"]).len(), 1);
}

#[test]
fn a_reply_cannot_follow_a_persistent_queue() {
    let flows: [&[&str]; 3] = [
        &[CALLED, "a: { type: step, from: in, persistent: true }", "answer: { type: answer, from: [in, a] }"],
        &[CALLED, "b: { type: feed }", "a: { type: send, from: [in, b] }", "answer: { type: answer, from: a }"],
        &[CALLED, "a: { type: answer, from: in, persistent: true }"],
    ];
    for flow in flows {
        let found = faults(flow);
        assert!(found.len() == 1 && found[0].ends_with("set `persistent: false` on `a`"), "{found:?}");
    }
}

#[test]
fn data_moves_only_from_a_key_that_is_gone_and_only_once() {
    let found = faults(&[
        FEED,
        "a: { type: step, from: in, renamedFrom: in }",
        "b: { type: step, from: in, renamedFrom: old }",
        "c: { type: step, from: in, renamedFrom: old }",
    ]);
    let expected = [
        "4:43: modules.a.renamedFrom: `in` is still a module of this flow, and keeps its own data",
        "6:43: modules.c.renamedFrom: the data of `old` already moves to `b`",
    ];
    assert_eq!(found, expected);
}
