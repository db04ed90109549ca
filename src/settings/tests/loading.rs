use std::ffi::OsString;

use serde_json::{Value, json};

use super::{configured, layered};
use crate::settings::*;

const SHIPPED: &str = include_str!("../../../config/appsettings.json");

fn with_variables(variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    layered("{}", variables, &[])
}

#[test]
fn the_shipped_file_shows_every_default() {
    let mut defaults = serde_json::to_value(Settings::default()).unwrap();
    defaults["name"] = Value::Null;
    assert_eq!(serde_json::from_str::<Value>(SHIPPED).unwrap(), json!({ "nodeConfiguration": defaults }));
    assert_eq!(layered(SHIPPED, &[], &[]).unwrap(), Settings::default());
    assert_eq!(Settings::layer(None, [], &[]).unwrap(), Settings::default());
}

#[test]
fn the_manual_names_every_key() {
    fn check(schema: &Value, manual: &str) {
        for (name, child) in keys::properties(schema) {
            let named = ["`", ".", "\""].iter().any(|end| manual.contains(&format!("{name}{end}")));
            assert!(named, "{name} is not in the manual");
            check(child, manual);
            check(&child["items"], manual);
        }
    }
    check(
        &keys::schema(),
        concat!(include_str!("../../../docs/settings.md"), include_str!("../../../docs/security.md")),
    );
}

#[test]
fn arguments_beat_variables_which_beat_the_file() {
    let settings = layered(
        r#"{ "nodeConfiguration": { "name": "file", "logging": { "level": "debug", "maxFiles": 3, "maxFileSize": 2000 } } }"#,
        &[("NodeConfiguration__Name", "variable"), ("NODECONFIGURATION__LOGGING__MAXFILES", "4"), ("PATH", "/bin")],
        &[("nodeconfiguration:name", "first"), ("name", "argument")],
    );
    let logging = Logging { level: LogLevel::Debug, max_files: 4, max_file_size: Size(2000) };
    assert_eq!(settings.unwrap(), Settings { name: "argument".into(), logging, ..Settings::default() });
}

#[test]
fn a_file_saved_on_windows_with_comments_reads_like_a_clean_one() {
    let clean = configured(json!({ "httpServersEnabled": false, "name": "a//b", "logging": { "level": "warn" } }));
    let lived_in = "\u{feff}{ // gateway\r\n \"NodeConfiguration\": {\r\n /* off\r\n for good */ \"HTTPServersEnabled\": \"False\",\
                    \"Name\": \"a//b\", \"Logging\": { \"Level\": \"WARNING\", },\r\n },\r\n}\r\n";
    assert_eq!(layered(lived_in, &[], &[]).unwrap(), clean.unwrap());
}

#[test]
fn broken_json_and_repeated_keys_are_refused_with_their_line() {
    let error = layered("{\n/* a\nb */\n\"nodeConfiguration\": { \"name\" 1 } }", &[], &[]).unwrap_err().to_string();
    assert!(error.contains("appsettings.json") && error.contains("line 4"), "{error}");
    let error = layered("{ \"nodeConfiguration\": {\n\"security\": {},\n\"Security\": {} } }", &[], &[]).unwrap_err();
    assert!(error.to_string().contains("\"Security\" is given a second time at line 3"), "{error}");
    let error = layered("{\n\"nodeConfiguration\": { \"name\": /1 } }", &[], &[]).unwrap_err();
    assert!(error.to_string().contains("line 2"), "{error}");
}

#[test]
fn a_named_file_that_is_missing_is_an_error() {
    let error = Settings::layer(Some("no/such.json".into()), [], &[]).unwrap_err();
    assert!(error.to_string().starts_with("cannot read the settings in no/such.json"), "{error}");
}

#[test]
fn text_that_looks_like_a_number_stays_text() {
    let settings =
        with_variables(&[("NodeConfiguration__Name", "007"), ("NodeConfiguration__ApiToken", "1e5123456")]).unwrap();
    assert_eq!((settings.name.as_str(), settings.api_token.unwrap().expose()), ("007", "1e5123456"));
}

#[test]
fn a_list_is_given_by_commas_by_index_or_as_json() {
    let variables = |variables: &[_]| with_variables(variables).unwrap().security.allowed_variables;
    let key = "NodeConfiguration__Security__AllowedVariables";
    let (first, second) = (format!("{key}__0"), format!("{key}__1"));
    assert_eq!(variables(&[(key, "A, B")]), ["A", "B"]);
    assert_eq!(variables(&[(key, r#"["A", "B"]"#)]), ["A", "B"]);
    assert_eq!(variables(&[(&second, "B"), (&first, "A")]), ["A", "B"]);
    assert_eq!(variables(&[(&second, "B"), (key, "A,X")]), ["A", "B"]);

    let tokens = [("security:apiTokens:0:token", "viewer-token"), ("Security:ApiTokens:0:ReadOnly", "true")];
    let expected = ApiToken { token: Secret::new("viewer-token"), read_only: true };
    assert_eq!(layered("{}", &[], &tokens).unwrap().security.api_tokens, [expected]);
}

#[test]
fn a_later_layer_can_empty_a_list_and_switch_off_an_option() {
    let file = json!({ "nodeConfiguration": {
        "mqttWebSocketAddress": "localhost:8080",
        "security": { "allowedFolders": ["/a", "/b"], "api": { "tls": { "certificate": "c", "key": "k" } } },
    }});
    let arguments = [("mqttWebSocketAddress", ""), ("security:allowedFolders", ""), ("security:api:tls", "null")];
    assert_eq!(layered(&file.to_string(), &[], &arguments).unwrap(), Settings::default());
    let closed = layered("{}", &[], &[("security:mqtt:anonymous:publish:allow", "")]).unwrap();
    assert_eq!(closed.security.mqtt.anonymous.publish.allow, Some(Vec::new()));
}

#[test]
fn an_unknown_key_names_its_source_and_the_nearest_key() {
    let cases = [
        (
            configured(json!({ "httpServerEnabled": false })),
            "appsettings.json: unknown setting httpServerEnabled: did you mean httpServersEnabled?",
        ),
        (configured(json!({ "deadLetterHoursToLive": 1 })), "did you mean persistenceSettings.deadLetterHoursToLive?"),
        (configured(json!({ "logging": { "zzz": 1 } })), "logging.zzz: the keys here are level, maxFileSize, maxFiles"),
        (layered(r#"{ "persistenceSettings": {} }"#, &[], &[]), "did you mean nodeConfiguration.persistenceSettings?"),
        (
            with_variables(&[("NodeConfiguration__Logging__Levl", "info")]),
            "the variable NodeConfiguration__Logging__Levl: unknown setting logging.Levl: did you mean logging.level?",
        ),
        (with_variables(&[("NodeConfiguration_Name", "a")]), "the variable NodeConfiguration_Name: unknown setting"),
        (
            layered("{}", &[], &[("NodeConfiguration:ApiAdress", "x")]),
            "the command line: unknown setting ApiAdress: did you mean apiAddress?",
        ),
    ];
    for (outcome, expected) in cases {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_bad_value_names_its_key() {
    let cases = [
        ("httpServersEnabled", "2", "httpServersEnabled: \"2\" is neither true nor false"),
        ("httpAddress", "9090", "httpAddress: \"9090\" is not an IP address and a port"),
        ("dataDirectory", "", "dataDirectory: it is empty"),
        ("logging:level", "loud", "logging.level: \"loud\" is not a level"),
        ("logging:maxFiles", "1.5", "logging.maxFiles: \"1.5\" is not a whole number"),
        ("logging:maxFileSize", "10", "logging.maxFileSize: 10B is out of range"),
        ("limits:maxNesting", "100000", "limits.maxNesting: \"100000\" is not a whole number from 1 to 512"),
        ("limits:drainTimeout", "10", "limits.drainTimeout: the duration 10 has no unit"),
        ("limits:httpIdleTimeout", "0", "limits.httpIdleTimeout: 0 is out of range"),
        (
            "persistenceSettings:deadLetterHoursToLive",
            "-1",
            "persistenceSettings.deadLetterHoursToLive: \"-1\" is not a number",
        ),
        (
            "persistenceSettings:deadLetterHoursToLive",
            "NaN",
            "persistenceSettings.deadLetterHoursToLive: \"NaN\" is not a number",
        ),
        (
            "security:allowedOrigins",
            "hmi.example.com",
            "security.allowedOrigins[0]: \"hmi.example.com\" is not an origin",
        ),
        ("security:allowedOrigins:99999999999", "a", "security.allowedOrigins: this is a list"),
        ("security:allowedOrigins:1", "*", "security.allowedOrigins[0]: "),
        ("security:api:tls:key", "k.pem", "security.api.tls: certificate is missing"),
        ("security:mqtt:users", r#"[{"name":"a"},{"name":"a"}]"#, "security.mqtt.users: \"a\" is listed twice"),
    ];
    for (key, value, expected) in cases {
        let error = layered(SHIPPED, &[], &[(key, value)]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("the command line: {expected}")), "{error}");
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_not_quoted() {
    for section in [
        json!({ "security": { "apiTokens": ["hunter2"] } }),
        json!({ "security": { "apiTokens": "hunter2" } }),
        json!({ "apiToken": "hunter2 hunter2" }),
        json!({ "apiToken": "${hunter2}" }),
        json!({ "security": { "http": { "users": [{ "name": "a", "passwordHash": "hunter2" }] } } }),
    ] {
        let error = configured(section).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_token_can_come_from_a_file_and_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "token-from-a-file\n").unwrap();
    let settings = configured(json!({ "apiToken": format!("${{file:{}}}", file.path().display()) })).unwrap();
    assert!(settings.api_token.as_ref().unwrap().matches("token-from-a-file"));
    assert!(!format!("{settings:?} {}", json!(settings)).contains("token-from-a-file"));
    assert_eq!(redact("sent token-from-a-file"), "sent ***");
}

fn lifted(arguments: &[&str]) -> Result<(Vec<OsString>, Vec<Override>), SettingsError> {
    lift_overrides(arguments.iter().map(OsString::from))
}

#[test]
fn every_form_of_argument_is_lifted() {
    let forms: [&[&str]; 6] = [
        &["--NodeConfiguration:Name", "a,b=c"],
        &["--NodeConfiguration:Name=a,b=c"],
        &["--NodeConfiguration:Name,", "a,b=c"],
        &["--NodeConfiguration:Name,a,b=c"],
        &["--NodeConfiguration:Name, a,b=c"],
        &["--NodeConfiguration:Name", ",", "a,b=c"],
    ];
    for form in forms {
        let (others, overrides) = lifted(&[&["millrace", "run"], form, &["flows"]].concat()).unwrap();
        assert_eq!(others, ["millrace", "run", "flows"]);
        assert_eq!(overrides, [("NodeConfiguration:Name".into(), "a,b=c".into())], "{form:?}");
    }
}

#[test]
fn an_argument_needs_a_value_and_none_is_lifted_after_two_dashes() {
    assert!(matches!(lifted(&["--nodeconfiguration:name"]), Err(SettingsError::NoValue(_))));
    assert!(matches!(lifted(&["--NodeConfiguration:Name", "--watch"]), Err(SettingsError::NoValue(_))));
    let (others, overrides) = lifted(&["--", "--NodeConfiguration:Name=a"]).unwrap();
    assert_eq!((others.len(), overrides.len()), (2, 0));
}
