use proptest::prelude::*;

use super::{check, eval, message};
use crate::expr::Expr;

#[test]
fn integers_and_doubles_mix_and_nothing_is_lost_silently() {
    check(
        r#"
        data.count * 1.8 + 32 => 44.6
        data.count / 2 => 3.5
        data.count / 7 => 1
        -data.count % 4 => -3
        data.temp % 1 => 0.5
        data.big + 1 => 9007199254740994
        data.huge - 1u => 18446744073709551614
        9223372036854775807 + data.count => 9223372036854775814
        data.huge + 1 !! does not fit in a 64-bit integer
        data.huge * data.huge !! does not fit
        -data.huge !! does not fit
        data.count / 0 !! cannot compute data.count (the number 7) / the number 0: division by zero
        data.temp % 0.0 !! division by zero
        data.temp * 1e308 !! not a finite number
        data.text + 1 !! data.text (the text "70")
        data.none + 1 !! data.none (null)
        data.name + '!' => "Press 1!"
        data.list + [4] => [3,1,2,4]
        "#,
    );
}

#[test]
fn comparisons_are_exact_and_kinds_that_differ_are_an_error() {
    check(
        r#"
        data.count == 7.0 && data.temp > 71 && data.count <= 7 && data.name < 'Q' => true
        data.big > 9007199254740992.0 && data.big != 9007199254740992.0 => true
        data.huge < 18446744073709551616.0 => true
        data.text > 50 !! cannot compare data.text (the text "70") with the number 50; convert the text with double()
        data.text == 70 !! data.text
        70 != data.text !! data.text
        data.on == 1 !! data.on (true)
        data.text in [70] !! data.text
        70 in [data.text] !! cannot compare
        [data.text] == [70] !! cannot compare
        meta.time > '2027' !! convert the text with timestamp()
        data.none == null && data.text != null && data.list != null => true
        data.none > 1 !! data.none (null)
        data.list == [3.0, 1, 2] && data.nested == {'a': {'b': 2}, 'z': 1} => true
        data.nested == {'a': {'b': 2}, 'y': 1} => false
        2.0 in data.list && 'a' in data.mixed && 'z' in data.nested && !(9 in data.list) => true
        1 in data.name !! a list or an object
        "#,
    );
}

#[test]
fn a_missing_field_is_named_unless_it_was_asked_for_with_care() {
    check(
        r#"
        data.gone > 1 !! data.gone is missing, in `data.gone > 1`
        data.nested.a.c !! data.nested.a.c is missing
        data.name.x !! data.name.x is missing: data.name is the text "Press 1"
        data.list[3] !! data.list[3] is missing: the list has a size of 3
        data['other key'] !! data["other key"] is missing
        meta.file !! meta.file is missing
        [data['odd key'], data.list[1], data.list[4 / 2.0]] => [1,1,2]
        [has(data.none), has(data.gone), has(data.gone.deeper), has(meta.topic), has(data['odd key'])] => [true,false,false,true,true]
        [data.?gone.orValue(0), data.?gone.x.orValue(1), data.list[?9].orValue(2), data.?none.orValue(3)] => [0,1,2,null]
        data.?gone.or(data.?count).orValue(0) => 7
        data.?count.hasValue() && data.?count.value() == 7 => true
        {?'a': data.?gone, 'c': [?data.?gone, ?meta.?topic], ?'b': data.?on} => {"c":["plant/a/temp"],"b":true}
        data.gone > 1 || true => true
        data.gone > 1 && true !! data.gone is missing
        data.on ? 1 : data.gone => 1
        data.count ? 1 : 2 !! expected true or false, found data.count
        "#,
    );
}

#[test]
fn macros_keep_order_and_follow_the_same_rules() {
    check(
        r#"
        data.list.map(x, x / 2) => [1.5,0.5,1]
        data.list.map(x, x > 1, x * data.count) => [21,14]
        data.list.filter(x, x < 2.5) => [1,2]
        data.nested.map(k, k) => ["z","a"]
        [data.list.all(x, x > 0), data.list.exists(x, x > 3), data.list.exists_one(x, x > 1)] => [true,false,false]
        data.rows.filter(r, r.t > 0) !! r.t (the text "2") with the number 0; convert the text with double(), at item 1 of data.rows
        data.rows.all(r, r.t > 0) !! at item 1 of data.rows
        data.mixed.exists(x, x == 'a') => true
        data.list.map(x, data.list.filter(y, y < x + 0).size()) => [2,0,1]
        data.list.map(x, [1, 2].map(y, abs(x) * 10 + y + sum(data.list))) => [[37,38],[17,18],[27,28]]
        data.list.map(x, [5].map(x, x + 1)[0] + x) => [9,7,8]
        data.list.map(x, [1, 2].filter(y, y in [x, 9])) => [[],[1],[2]]
        data.rows.map(meta, meta.?t.orValue(0)) => [1,"2",0]
        [1, 2.0, 5, null].filter(x, x in data.list) => [1,2.0]
        ['1'].filter(x, x in data.list) !! cannot compare x
        [].map(x, abs(data.gone)) => []
        data.name.map(x, x) !! a list or an object
        "#,
    );
}

#[test]
fn meta_and_crosser_are_read_without_parsing_the_payload() {
    let broken = message("{not JSON");
    let source = "[meta.topic, size(meta.id), type(meta.time), keys(meta), crosser.success, has(crosser.message)]";
    assert_eq!(eval(source, &broken).unwrap(), r#"["plant/a/temp",36,"timestamp",["id","time","topic"],true,false]"#);
    assert!(eval("data.?x.orValue(0)", &broken).unwrap_err().contains("invalid JSON"));
}

#[test]
fn a_mistake_in_the_text_is_found_before_any_message_with_its_column_and_advice() {
    check(
        r#"
        1 + dta.x !! invalid: column 5: unknown variable `dta`; did you mean `data`?
        'é€' + temp !! invalid: column 8: unknown variable `temp`; write data.temp
        data.x.rond(2) !! invalid: column 8: unknown function `rond`; did you mean `round`?
        1 + round(1, 2, 3) !! invalid: column 5: write round(number, digits?)
        data.x > !! invalid: column 9: the expression ends too soon
        'é' + data.x = 1 !! invalid: column 14: unexpected `=`; compare with ==
        data.a and data.b !! invalid: column 8: unexpected `and`; write &&
        data.x == 'abc !! close the quote
        {{ data.x }} !! without {{ }}
        data.?x > 1 !! .orValue(default)
        data.list.map(x) !! write list.map(x, value)
        data.list.map(1, 2) !! a name for each item
        has(data) !! write has(data.field)
        data.x.matches('(') !! invalid: column 8: the text "(" is not a regular expression: unclosed group
        date(meta.time, 'Europe/Berlim') !! invalid: column 1: expected a time zone
        formatTime(meta.time, '%Q') !! invalid: column 1: expected a layout
        unpack(data, 'i16') !! invalid: column 1: expected a type
        data.x > duration('5 parsecs') !! invalid: column 10: duration(): expected a duration
        "#,
    );
    assert!("data.a &&\n  dta.b".parse::<Expr>().unwrap_err().to_string().starts_with("line 2, column 3"));
}

#[test]
fn a_setting_that_is_not_text_is_its_own_value() {
    for json in ["5", "2.5", "true", "null"] {
        let expr: Expr = serde_json::from_str(json).unwrap();
        assert_eq!(expr.constant().unwrap().to_string(), json);
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn an_integer_and_its_nearest_float_compare_as_their_exact_values_do(integer: i64, shift in 0..12u32) {
        let (integer, reading) = (integer >> shift, format!("[{}, {:?}]", integer >> shift, (integer >> shift) as f64));
        let order = i128::from(integer).cmp(&(integer as f64 as i128));
        let expected = format!("[{},{},{}]", order.is_lt(), order.is_eq(), order.is_gt());
        let answers = eval("[data[0] < data[1], data[1] == data[0], data[1] < data[0]]", &message(&reading));
        prop_assert_eq!(answers.unwrap(), expected);
    }
}
