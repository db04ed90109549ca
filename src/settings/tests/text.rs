//! Durations, sizes, references and redaction. Concealed values are process-wide, so each test has its own.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use serde_json::{from_value, json};

use crate::settings::*;

#[test]
fn durations_need_a_unit_unless_they_are_zero() {
    for (written, millis) in [
        (json!("250ms"), 250),
        (json!("1.5s"), 1500),
        (json!("5M"), 300_000),
        (json!("1h 30m"), 5_400_000),
        (json!(0), 0),
        (json!("0"), 0),
    ] {
        assert_eq!(from_value::<Period>(written).unwrap().0, Duration::from_millis(millis));
    }
    assert_eq!(
        from_value::<Period>(json!(1000)).unwrap_err().to_string(),
        "the duration 1000 has no unit: write 1000ms or 1000s"
    );
    for bad in
        [json!("-1s"), json!(-1), json!(""), json!("soon"), json!(true), json!("101y"), json!("99999999999999999999d")]
    {
        assert!(from_value::<Period>(bad.clone()).is_err(), "{bad}");
    }
    assert!(Instant::now().checked_add("100y".parse::<Period>().unwrap().0 * 1000).is_some());
}

#[test]
fn sizes_are_decimal_binary_or_bare() {
    for (written, bytes) in
        [(json!("512KiB"), 524_288), (json!("2GB"), 2_000_000_000), (json!("1.5 mib"), 1_572_864), (json!(77), 77)]
    {
        assert_eq!(from_value::<Size>(written).unwrap(), Size(bytes));
    }
    for bad in [json!(-1), json!(1.5), json!("1,5GB"), json!("big"), json!("99999999999TB")] {
        assert!(from_value::<Size>(bad.clone()).is_err(), "{bad}");
    }
    assert_eq!([Size(16 << 20), Size(10_000_000), Size(5)].map(|it| it.to_string()), ["16MiB", "10MB", "5B"]);
}

#[test]
fn text_splits_into_literals_and_references() {
    let literal = |text: &str| Part::Literal(text.into());
    let parts = split_references("a${env:X}${file:/run/k ey}$${env:Y} ${{ price }} $5").unwrap();
    let references = [Reference::Env("X".into()), Reference::File("/run/k ey".into())].map(Part::Reference);
    assert_eq!(parts, [&[literal("a")], &references[..], &[literal("${env:Y} ${{ price }} $5")]].concat());
    for bad in ["${env:X", "${HOME}", "${env:}", "${vault:x}", "${env:A B}"] {
        assert!(from_value::<Unresolved>(json!(bad)).is_err(), "{bad}");
    }
}

#[test]
fn unresolved_text_is_kept_as_written_and_marked_in_its_schema() {
    let text: Unresolved = from_value(json!("Bearer ${env:KEY}")).unwrap();
    assert!(text.has_references() && !"$${env:KEY}".parse::<Unresolved>().unwrap().has_references());
    assert_eq!(json!(text), "Bearer ${env:KEY}");
    let schema = schemars::schema_for!(Unresolved).to_value();
    assert_eq!((&schema["type"], &schema["x-secrets"]), (&json!("string"), &json!(true)));
}

#[test]
fn a_short_secret_is_hidden_as_a_whole_word_and_a_tiny_one_not_at_all() {
    conceal("qzx4");
    conceal("7");
    conceal("");
    assert_eq!(redact("pin=qzx4, a%20qzx4, qzx45 7"), "pin=***, a%20***, qzx45 7");
    assert!(matches!(redact("nothing to hide"), Cow::Borrowed(_)));
}

#[test]
fn overlapping_secrets_leave_no_piece_behind() {
    conceal("left-shared");
    conceal("shared-right");
    assert_eq!(redact("<left-shared-right>"), "<***>");
}

#[test]
fn the_parts_of_a_secret_url_are_hidden_on_their_own() {
    conceal("HTTPS://bob:p%40ss-w0rd@Hooks.Plant.Test:443/services/T0K3N0123456789?sig=a1b2c3&v=2");
    for (text, expected) in [
        ("for url (https://hooks.plant.test/services/T0K3N0123456789?sig=a1b2c3&v=2)", "for url (https://******?***)"),
        ("password p@ss-w0rd refused", "password *** refused"),
        ("no hook T0K3N0123456789", "no hook ***"),
        ("bad signature a1b2c3 for v=2", "bad signature *** for v=2"),
    ] {
        assert_eq!(redact(text), expected);
    }
}

#[test]
fn the_key_inside_a_longer_secret_is_hidden_on_its_own() {
    conceal("Bearer k9k9k9k9k9k9k9");
    assert_eq!(redact("Bearer token k9k9k9k9k9k9k9 has expired"), "Bearer token *** has expired");
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn quantities_read_back_as_they_are_written(amount in 0..1u64 << 20, scale in 0..10u32) {
        let amount = amount * 10u64.pow(scale);
        let (period, size) = (Period(Duration::from_nanos(amount)), Size(amount));
        prop_assert_eq!(period.to_string().parse(), Ok(period));
        prop_assert_eq!(size.to_string().parse(), Ok(size));
    }

    #[test]
    fn escaped_text_is_all_literal(text in "[${}a:]{1,12}") {
        prop_assert_eq!(split_references(&text.replace("${", "$${")), Ok(vec![Part::Literal(text)]));
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_escaped(secret in "Ж[ -~é\n]{6,20}Ж") {
        conceal(&secret);
        let quoted = json!(secret).to_string();
        let form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let encoded = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
        for spelling in [&secret, &quoted[1..quoted.len() - 1], &form, &encoded] {
            let text = format!("é({spelling})é");
            prop_assert_eq!(redact(&text), "é(***)é");
        }
    }
}
