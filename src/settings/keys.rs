//! Matches what the user wrote against the schema of [`Settings`]: keys in any case, values as text.

use std::net::SocketAddr;

use config::ValueKind;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Settings, SettingsError};

pub(super) const SECTION: &str = "nodeConfiguration";
/// An index makes its list that long, so a slip must not be able to fill the memory.
const LONGEST_LIST: usize = 100_000;

/// One value for one key. The config crate lays these over each other in order.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    /// As `security.apiTokens[0].token`.
    pub key: String,
    pub value: ValueKind,
    /// The file, variable or argument that gave it.
    pub origin: String,
}

impl config::Source for Assignment {
    fn clone_into_box(&self) -> Box<dyn config::Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<config::Map<String, config::Value>, config::ConfigError> {
        Ok([(self.key.clone(), config::Value::new(None, self.value.clone()))].into())
    }
}

pub(super) fn schema() -> Value {
    let generator = SchemaSettings::default().with(|it| it.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<Settings>().to_value()
}

/// Collects the assignments of one file, variable or argument.
pub(super) struct Reader<'a> {
    pub root: &'a Value,
    pub origin: String,
    pub found: &'a mut Vec<Assignment>,
}

impl Reader<'_> {
    pub fn file(&mut self, contents: &Value) -> Result<(), SettingsError> {
        let shape = || format!("write the settings as {{ \"{SECTION}\": {{ ... }} }}");
        for (name, value) in contents.as_object().ok_or_else(|| self.invalid("the file", shape()))? {
            if !name.eq_ignore_ascii_case(SECTION) {
                let outside = json!({ "properties": { SECTION: self.root } });
                return Err(self.unknown(&outside, &outside, "", name));
            }
            self.value(self.root, "", value)?;
        }
        Ok(())
    }

    /// A variable or an argument, whose key has its names joined by `__`, `:` or `.`.
    pub fn text(&mut self, key: &str, text: &str) -> Result<(), SettingsError> {
        let key = key.replace("__", ":");
        let mut names = key.split([':', '.']).peekable();
        names.next_if(|first| first.eq_ignore_ascii_case(SECTION));
        let (schema, key) =
            names.try_fold((self.root, String::new()), |(schema, key), name| self.child(schema, &key, name))?;
        let text = text.trim();
        let value = if text == "null" {
            Value::Null
        } else if (is(schema, "array") || is(schema, "object")) && text.starts_with(['[', '{']) {
            serde_json::from_str(text)
                .map_err(|error| self.invalid(&key, format!("this is not valid JSON: {error}")))?
        } else if is(schema, "array") {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        } else {
            text.into()
        };
        self.value(schema, &key, &value)
    }

    fn child<'s>(&self, schema: &'s Value, key: &str, name: &str) -> Result<(&'s Value, String), SettingsError> {
        if is(schema, "array") {
            let index = name.parse::<usize>().ok().filter(|index| *index < LONGEST_LIST);
            let index =
                index.ok_or_else(|| self.invalid(key, "this is a list, so what follows it is an index: 0, 1, 2"))?;
            return Ok((&schema["items"], format!("{key}[{index}]")));
        }
        match properties(schema).find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((known, child)) => Ok((child, join(key, known))),
            None => Err(self.unknown(self.root, schema, key, name)),
        }
    }

    /// No complaint about a value's shape quotes it, because it may be a secret in the wrong place.
    fn value(&mut self, schema: &Value, key: &str, value: &Value) -> Result<(), SettingsError> {
        match value {
            _ if is(schema, "null") && (value.is_null() || value == "") => self.assign(key, ValueKind::Nil),
            // It leaves the default in place.
            Value::Null => {}
            Value::Object(entries) if is(schema, "object") => {
                if !key.is_empty() {
                    self.assign(key, ValueKind::Table(config::Map::new()));
                }
                for (name, value) in entries {
                    let (schema, key) = self.child(schema, key, name)?;
                    self.value(schema, &key, value)?;
                }
            }
            Value::Array(items) if is(schema, "array") => {
                self.assign(key, ValueKind::Array(Vec::new()));
                for (index, item) in items.iter().enumerate() {
                    self.value(&schema["items"], &format!("{key}[{index}]"), item)?;
                }
            }
            _ if is(schema, "object") => {
                return Err(self.invalid(key, format!("write a section with {}", names(schema))));
            }
            _ if is(schema, "array") => return Err(self.invalid(key, "write a list, in [ ]")),
            Value::Array(_) | Value::Object(_) => return Err(self.invalid(key, "write a single value")),
            scalar => {
                let text = scalar.as_str().map_or_else(|| scalar.to_string(), |text| text.trim().to_owned());
                self.assign(key, leaf(schema, text).map_err(|reason| self.invalid(key, reason))?);
            }
        }
        Ok(())
    }

    fn assign(&mut self, key: &str, value: ValueKind) {
        self.found.push(Assignment { key: key.into(), value, origin: self.origin.clone() });
    }

    fn invalid(&self, key: &str, reason: impl Into<String>) -> SettingsError {
        let key = if key.is_empty() { SECTION } else { key };
        SettingsError::Invalid { origin: self.origin.clone(), key: key.into(), reason: reason.into() }
    }

    /// Suggests a near name in the same section, else the same name in another.
    fn unknown(&self, root: &Value, section: &Value, key: &str, name: &str) -> SettingsError {
        let meant = crate::wording::nearest(name, properties(section).map(|(known, _)| known.as_str()));
        let advice = match meant.map(|known| join(key, known)).or_else(|| place_of(root, "", name)) {
            Some(meant) => format!("did you mean {meant}?"),
            None if properties(section).next().is_none() => format!("{key} takes a single value"),
            None => format!("the keys here are {}", names(section)),
        };
        SettingsError::UnknownKey { origin: self.origin.clone(), key: join(key, name), advice }
    }
}

/// Stricter than the config crate, which would round 1.5 and take 2 for true.
fn leaf(schema: &Value, text: String) -> Result<ValueKind, String> {
    if is(schema, "boolean") {
        match text.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true.into()),
            "false" | "0" | "no" | "off" => Ok(false.into()),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    } else if text.is_empty() {
        Err("it is empty: give a value, or leave the key out".into())
    } else if is(schema, "string") && schema["format"] == "address" {
        let address = text.to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>();
        let advice = |_| format!("{text:?} is not an IP address and a port, such as 127.0.0.1:9090 or [::]:9090");
        Ok(address.map_err(advice)?.to_string().into())
    } else if is(schema, "string") {
        Ok(text.into())
    } else {
        let least = schema["minimum"].as_f64().unwrap_or(0.0);
        let most = schema["maximum"].as_f64().unwrap_or(u32::MAX.into());
        let whole = is(schema, "integer");
        let number = text.parse::<f64>().ok().filter(|it| (least..=most).contains(it) && !(whole && it.fract() != 0.0));
        let kind = if whole { "a whole number" } else { "a number" };
        number.map(ValueKind::Float).ok_or_else(|| format!("{text:?} is not {kind} from {least} to {most}"))
    }
}

fn is(schema: &Value, kind: &str) -> bool {
    let kinds = &schema["type"];
    kinds == kind || kinds.as_array().is_some_and(|kinds| kinds.iter().any(|it| it == kind))
}

pub(super) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn names(section: &Value) -> String {
    properties(section).map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

fn place_of(section: &Value, key: &str, name: &str) -> Option<String> {
    properties(section).find_map(|(known, child)| {
        let place = join(key, known);
        if known.eq_ignore_ascii_case(name) { Some(place) } else { place_of(child, &place, name) }
    })
}

fn join(key: &str, name: &str) -> String {
    if key.is_empty() { name.into() } else { format!("{key}.{name}") }
}
