use std::time::Duration;

use super::catalog::HANDED;
use super::{action, fault, faults_of, parse, with_modules, with_settings};
use crate::flow::{QueueMode, QueueSettings, Retry, Start, WhenUnreachable};

const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
fn faulty_keys(text: &str) -> Vec<String> {
    let faults = parse(text).expect_err("the flow has faults").0;
    faults.iter().map(|fault| format!("{} {}", fault.line, fault.key.trim_start_matches("modules.out."))).collect()
}

#[test]
fn an_action_is_persistent_and_retried_by_default() {
    let hosting = action(&[]).hosting;
    assert!(hosting.persistent && hosting.dead_letters && !hosting.halt_on_error && hosting.order_by.is_none());
    assert_eq!(hosting.queue, QueueSettings { size: None, max_bytes: None, mode: QueueMode::Wait });
    let when_unreachable = WhenUnreachable::Wait;
    assert_eq!(hosting.retry, Retry { max: 3, delay: SECOND, backoff: 1.0, max_delay: 60 * SECOND, when_unreachable });
    assert_eq!((hosting.concurrency, hosting.delay, hosting.start), (1, Duration::ZERO, Start::WithFlow));
    assert_eq!(hosting.init_timeout, 30 * SECOND);
}

#[test]
fn a_transform_has_a_bounded_queue_in_memory_and_no_retries() {
    let flow = parse(&with_modules(&["in: { type: feed }", "step: { type: step, from: in }"])).unwrap();
    let step = &flow.modules[1];
    assert_eq!(
        step.hosting.queue,
        QueueSettings { size: Some(1000), max_bytes: Some(32 << 20), mode: QueueMode::Wait }
    );
    assert_eq!((step.hosting.persistent, step.hosting.retry.max), (false, 0));
    assert_eq!((flow.name.as_str(), step.name.as_str(), flow.halt_on_error), ("test", "step", false));
}

#[test]
fn every_shared_setting_can_be_set() {
    let module = action(&[
        "name: Cloud",
        "renamedFrom: old",
        "persistent: false",
        "queue: { size: 5, maxBytes: 1KiB, mode: DropOldest }",
        "retry: { max: 0, delay: 2s, backoff: 1.5, maxDelay: 9s, whenUnreachable: count }",
        "deadLetters: false",
        "delay: 3s",
        "concurrency: 1024",
        "orderBy: data.device",
        "haltOnError: true",
        "initTimeout: 4s",
        "start: manual",
    ]);
    let hosting = module.hosting;
    assert_eq!((module.name.as_str(), module.renamed_from.unwrap().as_str()), ("Cloud", "old"));
    assert!(!hosting.persistent && !hosting.dead_letters && hosting.halt_on_error && hosting.order_by.is_some());
    assert_eq!(hosting.queue, QueueSettings { size: Some(5), max_bytes: Some(1024), mode: QueueMode::DropOldest });
    let when_unreachable = WhenUnreachable::Count;
    assert_eq!(
        hosting.retry,
        Retry { max: 0, delay: 2 * SECOND, backoff: 1.5, max_delay: 9 * SECOND, when_unreachable }
    );
    assert_eq!((hosting.concurrency, hosting.delay, hosting.start), (1024, 3 * SECOND, Start::Manual));
    assert_eq!(hosting.init_timeout, 4 * SECOND);
    assert_eq!(HANDED.take().to_string(), "{}");
}

#[test]
fn a_default_never_overrules_a_retry_wait_that_was_written() {
    assert_eq!(action(&["retry: { delay: 5m }"]).hosting.retry.max_delay, 300 * SECOND);
    assert_eq!(action(&["retry: { maxDelay: 100ms }"]).hosting.retry.delay, SECOND / 10);
}

#[test]
fn a_word_may_be_in_any_letter_case() {
    let hosting = action(&["method: post", "queue: { mode: dropnewest }", "start: MANUAL"]).hosting;
    assert_eq!((hosting.queue.mode, hosting.start), (QueueMode::DropNewest, Start::Manual));
    assert_eq!(HANDED.take()["method"], "POST");
    assert_eq!(parse(&with_modules(&["in: { type: Feed }"])).unwrap().modules[0].module_type.name, "feed");
}

#[test]
fn values_out_of_range_are_refused() {
    let cases = [
        ("concurrency: 0", "7:18: modules.out.concurrency: must be from 1 to 1024, not 0"),
        ("concurrency: 1025", "7:18: modules.out.concurrency: must be from 1 to 1024, not 1025"),
        ("concurrency: 1.5", "7:18: modules.out.concurrency: expected a whole number, found `1.5`"),
        ("retry: { backoff: 0.5 }", "7:23: modules.out.retry.backoff: must be at least 1, not 0.5"),
        ("retry: { max: -1 }", "7:19: modules.out.retry.max: must be at least 0, not -1"),
        ("retry: 3", "7:12: modules.out.retry: expected a map, found `3`"),
        ("retry: { delay: 5s, maxDelay: 1s }", "7:35: modules.out.retry.maxDelay: must be at least retry.delay (5s)"),
        ("queue: { size: 0 }", "7:20: modules.out.queue.size: must be at least 1, not 0"),
        ("queue: { maxBytes: 0 }", "7:24: modules.out.queue.maxBytes: must be more than 0"),
        ("initTimeout: 0", "7:18: modules.out.initTimeout: must be more than 0"),
    ];
    for (setting, expected) in cases {
        assert_eq!(fault(&[setting]), expected);
    }
}

#[test]
fn a_misspelling_is_given_the_nearest_word() {
    let cases = [
        ("concurency: 2", "concurrency"),
        ("dead_letters: false", "deadLetters"),
        ("Topic: a", "topic"),
        ("retry: { maxRetries: 1, max: 1 }", ""),
        ("queue: { mode: drop-oldest }", "DropOldest"),
        ("method: psot", "POST"),
        ("tags: [{ adress: 1, every: 1s }]", "address"),
    ];
    for (setting, meant) in cases {
        let advice = match meant {
            "" => "use one of: max, delay, backoff, maxDelay, whenUnreachable".into(),
            meant => format!("did you mean `{meant}`?"),
        };
        assert!(fault(&[setting]).ends_with(&advice), "{}", fault(&[setting]));
    }
    let faults = faults_of(&with_modules(&["in: { type: fed, keeps: true }"]));
    assert_eq!(faults, ["3:15: modules.in.type: unknown type `fed`; did you mean `feed`?"]);
}

#[test]
fn a_misspelt_key_is_not_also_missing() {
    assert_eq!(faults_of("id: a\nmodule: {}"), ["2:1: module: unknown key; did you mean `modules`?"]);
    assert_eq!(faulty_keys("ID: a\nmodules: { in: { type: feed } }"), ["1 ID"]);
    assert_eq!(faulty_keys(&with_modules(&["in: { tpye: feed, keeps: true }"])), ["3 modules.in.tpye"]);
    assert_eq!(faulty_keys(&with_modules(&["in: { type: feed }", "out: { type: step, form: in }"])), ["4 form"]);
}

#[test]
fn what_is_required_is_asked_for() {
    assert_eq!(faults_of("name: a").len(), 2);
    assert_eq!(
        fault(&["tags: [{ address: 1 }]"]),
        "7:12: modules.out.tags[0]: `every` is missing; it takes a duration"
    );
    let faults = faults_of(&with_modules(&["in: {}"]));
    assert_eq!(faults, ["3:3: modules.in: `type` is missing; use one of: feed, step, switch, answer, send"]);
}

#[test]
fn every_fault_of_one_module_shows_at_once() {
    let flow = with_settings(&[
        "topic: [a]",
        "periods: [1s, {}, soon, 2s, 5]",
        "set: { data.a: 1 +, data.b: 2, data.c: (3 }",
        "tags: [{ address: x, every: 1s }, { address: 1, every: often }]",
        "timeout: later",
        "buffer: big",
        "colour: red",
        "retry: { max: many, delay: 1 }",
        "orderBy: data.",
    ]);
    let expected = [
        "7 topic",
        "8 periods[1]",
        "8 periods[2]",
        "8 periods[4]",
        "9 set.data.a",
        "9 set.data.c",
        "10 tags[0].address",
        "10 tags[1].every",
        "11 timeout",
        "12 buffer",
        "13 colour",
        "14 retry.max",
        "14 retry.delay",
        "15 orderBy",
    ];
    assert_eq!(faulty_keys(&flow), expected);
}

#[test]
fn faults_of_the_header_the_modules_and_the_wires_show_together() {
    let flow = "id: a b\nhaltOnError: 2\nmodules:\n  a.b: { type: feed }\n  c: { type: nope, from: a.b, delay: x }\n  \
                d: { type: step, from: [c.any, e] }";
    let expected =
        ["1 id", "2 haltOnError", "4 modules.a.b", "5 modules.c.type", "5 modules.c.delay", "6 modules.d.from[1]"];
    assert_eq!(faulty_keys(flow), expected);
}

#[test]
fn a_module_checks_its_own_settings_once_they_are_whole() {
    let flow = |cases| {
        let switch = format!("s: {{ type: switch, from: in, cases: {cases} }}");
        faults_of(&with_modules(&["in: { type: feed }", &switch, "rest: { type: step, from: s.otherwise }"]))
    };
    assert_eq!(flow("[]"), ["4:32: modules.s.cases: needs a case"]);
    assert_eq!(flow("[a, failed]"), ["4:43: modules.s.cases[1]: is taken"]);
    assert_eq!(flow("[[a]]").len(), 1);
}

#[test]
fn a_section_may_be_empty_but_a_value_may_not() {
    assert_eq!(action(&["retry:", "  # max: 5", "periods:"]).hosting.retry.max, 3);
    assert_eq!(fault(&["password:"]), "7:5: modules.out.password: the value is missing; it takes text");
}

#[test]
fn a_reference_is_refused_where_nothing_would_resolve_it() {
    let refused = [
        "topic: a/${env:SITE}",
        "name: ${file:/a}",
        "data: { a: ['${x} ${ENV:B}'] }",
        "concurrency: ${env:N}",
        "delay: ${env:D}",
    ];
    for setting in refused {
        assert!(fault(&[setting]).contains("are not resolved here"), "{setting}");
    }
    action(&["password: ${env:PASSWORD}", "topic: ${{ data.price }} ${total} $${env:A}"]);
    assert_eq!(HANDED.take()["password"], "${env:PASSWORD}");
    parse(&format!("description: Needs ${{env:TOKEN}}\n{}", with_settings(&[]))).unwrap();
}
