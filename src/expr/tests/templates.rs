use std::borrow::Cow;

use super::{READING, message};
use crate::expr::{Destination, FilePath, Header, Plain, SecretTemplate, Template, Topic, Url};
use crate::settings::{Access, Settings};

/// Renders with `data` as this text.
fn render<D: Destination>(template: &str, text: &str) -> Result<String, String> {
    let template: Template<D> = template.parse().map_err(|error| format!("invalid: {error}"))?;
    template.render(&message(&serde_json::to_string(text).unwrap())).map(Cow::into_owned).map_err(|it| it.to_string())
}

#[track_caller]
fn refuses<D: Destination>(template: &str, texts: &[&str]) {
    for text in texts {
        let refusal = render::<D>(template, text).expect_err(text);
        assert!(refusal.starts_with("data ") && refusal.contains("cannot go into"), "{refusal}");
    }
}

#[test]
fn plain_text_takes_any_value_and_braces_may_be_quoted() {
    for (template, expected) in [
        ("{{ data.name }}: {{data.temp}} {{ data.none }} {{ data.list }}", "Press 1: 71.5 null [3,1,2]"),
        ("{{ '{{' }}{{ \"\\\"}}\" }}{{ r'\\' }}{{ '''a'}}''' }} }}", "{{\"}}\\a'}} }}"),
        (r#"{"a":{{ {'b': {'c': 1}} }}}"#, r#"{"a":{"b":{"c":1}}}"#),
    ] {
        assert_eq!(template.parse::<Template>().unwrap().render(&message(READING)).unwrap(), expected);
    }
    assert!(matches!("fixed".parse::<Template>().unwrap().render(&message("")), Ok(Cow::Borrowed("fixed"))));
    assert!(render::<Plain>("ab {{ dta }}", "").unwrap_err().starts_with("invalid: column 7: unknown variable"));
    assert!(render::<Plain>("ab {{ data }", "").unwrap_err().starts_with("invalid: column 4: {{ has no }}"));
}

#[test]
fn a_value_stays_within_its_part_of_a_url() {
    let template = "http://localhost/d/{{ data }}/x?q={{ data }}";
    assert_eq!(
        render::<Url>(template, "a/b?c&é").unwrap(),
        "http://localhost/d/a%2Fb%3Fc%26%C3%A9/x?q=a%2Fb%3Fc%26%C3%A9"
    );
    assert_eq!(render::<Url>(template, "%2e").unwrap(), "http://localhost/d/%252e/x?q=%252e");
    refuses::<Url>(template, &["..", ".", ""]);
    refuses::<Url>("http://localhost/.{{ data }}", &["."]);
    assert_eq!(render::<Url>("http://localhost?q={{ data }}", "").unwrap(), "http://localhost?q=");
    for start in ["", "http://", "http:///", "http://localhost", "http://localhost:", "http://user:", "http://user@"] {
        let refusal = render::<Url>(&format!("{start}{{{{ data }}}}/x"), "1").unwrap_err();
        assert!(refusal.starts_with("invalid: ") && refusal.contains("choose the host"), "{start}: {refusal}");
    }
    assert_eq!(render::<Url>("{{ data }}", "http://localhost/a?b").unwrap(), "http://localhost/a?b");
    refuses::<Url>("{{ data }}", &["localhost/a", "file:///a", "http://local\nhost"]);
    assert!(render::<Url>("http://localhost/{{ null }}", "").unwrap_err().contains("not text or a number"));
}

#[test]
fn a_value_cannot_end_a_header() {
    assert_eq!(render::<Header>("Bearer {{ data }}", "a b/c").unwrap(), "Bearer a b/c");
    refuses::<Header>("Bearer {{ data }}", &["a\r\nX: 1", "\0"]);
    refuses::<Header>("{{ data }}", &["a\n"]);
}

#[test]
fn a_value_is_one_level_of_a_topic_unless_it_is_the_whole_topic() {
    assert_eq!(render::<Topic>("out/{{ data }}", "$a b").unwrap(), "out/$a b");
    refuses::<Topic>("{{ data }}/out", &["a/b", "+", "#", "\0", "$crosser", &"a".repeat(65_535)]);
    assert_eq!(render::<Topic>("{{ data }}", "a/b").unwrap(), "a/b");
    refuses::<Topic>("{{ data }}", &["", "a/+", "#", "a\0", "\u{ffff}"]);
    assert!(render::<Topic>("out/#", "").unwrap_err().starts_with("invalid: "));
}

#[test]
fn a_value_cannot_leave_its_folder() {
    assert_eq!(render::<FilePath>("../out/{{ data }}.csv", "a..b").unwrap(), "../out/a..b.csv");
    refuses::<FilePath>("{{ data }}/x", &["..", ".", "", "a/b", "a\\b", "\0"]);
    refuses::<FilePath>("out/{{ data }}{{ data }}/x", &["."]);
    assert_eq!(render::<FilePath>("{{ data }}", "a/b.csv").unwrap(), "a/b.csv");
    refuses::<FilePath>("{{ data }}", &["a/../../b", "/a", "", "a/"]);
}

#[test]
fn a_secret_is_literal_text_and_is_never_shown() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("base"), "http://localhost/{{hush}}\n").unwrap();
    std::fs::write(folder.path().join("host"), "http://hush.localhost").unwrap();
    let access = Access::new(&Settings::default(), true, folder.path());
    let bind = |text: &str| text.parse::<SecretTemplate<Url>>().unwrap().bind(&access);

    let template = bind("${file:base}/{{ data }}").unwrap();
    assert_eq!(template.render(&message(r#""${env:X}""#)).unwrap(), "http://localhost/{{hush}}/%24%7Benv%3AX%7D");
    let shown = format!("{template:?} {:?} {:?}", template.render(&message(r#""..""#)), bind("${file:host}{{ data }}"));
    assert!(shown.matches("Err").count() >= 2 && !shown.contains("hush"), "{shown}");

    assert!("localhost/{{ data }}".parse::<SecretTemplate<Url>>().is_err());
    assert_eq!(schemars::schema_for!(SecretTemplate).get("x-secrets"), Some(&true.into()));
    assert_eq!(schemars::schema_for!(Template).get("x-secrets"), None);
}
