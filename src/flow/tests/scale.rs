use super::{fault, faults_of, parse, with_modules, with_settings};

/// A source, and `count` steps whose `from` is given their number.
fn many(count: usize, from: impl Fn(usize) -> String) -> String {
    let steps: Vec<_> = (1..=count).rev().map(|at| format!("m{at}: {{ type: step, from: {} }}", from(at))).collect();
    with_modules(&[&steps.join("\n  "), "m0: { type: feed }"])
}

#[test]
fn a_chain_of_thousands_of_modules_written_backwards_is_put_in_order() {
    let modules = parse(&many(5000, |at| format!("m{}", at - 1))).unwrap().modules;
    assert_eq!(modules.len(), 5001);
    assert!(modules[..5000].iter().zip(1..).all(|(module, next)| module.outputs[0] == [next]));
}

#[test]
fn a_cycle_of_thousands_of_modules_is_one_short_fault() {
    let faults = faults_of(&many(5000, |at| format!("m{}", at % 5000 + 1)));
    assert!(faults.len() == 1 && faults[0].len() < 1000, "{faults:?}");
}

#[test]
fn the_number_of_faults_is_bounded() {
    let periods = with_settings(&[&format!("periods: [{}]", "x, ".repeat(1000))]);
    for flow in [many(300, |at| format!("gone{at}")), many(300, |at| format!("m{at}")), periods] {
        let faults = faults_of(&flow);
        assert!(faults.len() == 201 && faults[200].ends_with("checking stopped after 200 faults"));
    }
}

#[test]
fn a_huge_module_is_not_parsed_again_for_each_of_its_faults() {
    let flow =
        with_settings(&[&format!("topic: {}", "a".repeat(900_000)), &format!("periods: [{}]", "x, ".repeat(50))]);
    assert!((1..10).contains(&faults_of(&flow).len()));
}

#[test]
fn aliases_count_towards_the_size_of_a_file() {
    let levels = (1..30).map(|at| format!("  k{at}: &a{at} [{}]", format!("*a{}, ", at - 1).repeat(9)));
    let bomb =
        ["data:".into(), "  k0: &a0 []".into()].into_iter().chain(levels).collect::<Vec<String>>().join("\n    ");
    assert!(fault(&[&bomb]).ends_with("aliases make the flow larger than limits.maxFlowFileSize (1MiB)"));
}

#[test]
fn nesting_is_limited_however_it_is_written() {
    let nested = |levels: usize, core: &str| format!("{}{core}{}", "[".repeat(levels), "]".repeat(levels));
    parse(&with_settings(&[&format!("data: {{ a: {} }}", nested(124, ""))])).unwrap();
    let too_deep = [
        format!("data: {{ a: {} }}", nested(125, "")),
        format!("data: {}", nested(100_000, "")),
        format!("data:\n      {}a", "- ".repeat(100_000)),
        format!("data: {{ a: &a {}, b: {} }}", nested(100, ""), nested(100, "*a")),
    ];
    for setting in too_deep {
        assert!(fault(&[&setting]).ends_with("nested deeper than limits.maxNesting (128)"));
    }
}

#[test]
fn text_past_the_size_limit_is_not_parsed() {
    assert_eq!(faults_of(&"#".repeat((1 << 20) + 1)), ["1:1: the file is larger than limits.maxFlowFileSize (1MiB)"]);
}
