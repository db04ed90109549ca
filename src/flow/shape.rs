//! What a setting may be, boiled down from its JSON Schema.
//!
//! The alternatives of a union are merged, so a shape can allow more than its schema. Serde has the
//! last word.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    /// Any JSON value. The other kinds are then unset.
    pub any: bool,
    pub null: bool,
    pub boolean: bool,
    pub integer: bool,
    pub fraction: bool,
    /// Any text, as against one of `words`.
    pub text: bool,
    pub words: Vec<Word>,
    pub list: Option<Box<Shape>>,
    pub map: Option<Box<Fields>>,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    /// Whether `${env:..}` and `${file:..}` may stand here and below: resolved (`x-secrets`), or
    /// only spoken of (`x-prose`).
    pub references: bool,
    pub format: Option<String>,
    pub description: Option<String>,
    pub default: Option<Value>,
}

#[derive(Clone, Debug)]
pub(super) struct Word {
    pub text: String,
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    pub known: Vec<Field>,
    /// The shape under every other key, if others are allowed.
    pub others: Option<Shape>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    pub required: bool,
    pub shape: Shape,
}

/// Puts nothing behind a `$ref`, except where a type contains itself.
pub(super) fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator()
}

impl Shape {
    /// The shape of a struct of settings. It has only the keys that it names.
    pub fn of_settings(schema: fn(&mut SchemaGenerator) -> Schema) -> Self {
        let mut shape = Self::of(schema(&mut generator()).as_value());
        shape.map.get_or_insert_default().others = None;
        shape
    }

    pub fn fields(&self) -> &[Field] {
        self.map.as_ref().map_or(&[], |map| &map.known)
    }

    fn anything() -> Self {
        Self { any: true, ..Self::default() }
    }

    fn of(schema: &Value) -> Self {
        let each = |key: &str| schema[key].as_array().into_iter().flatten().map(Self::of);
        let either = ["anyOf", "oneOf"].into_iter().filter_map(|key| each(key).reduce(Self::or));
        let parts = Self::of_type(schema).into_iter().chain(either).chain(each("allOf"));
        let shape = parts.reduce(Self::and).unwrap_or_else(Self::anything);
        let text = |key: &str| schema[key].as_str().map(str::to_owned);
        Self {
            minimum: schema["minimum"].as_f64().or(shape.minimum),
            maximum: schema["maximum"].as_f64().or(shape.maximum),
            references: shape.references || schema["x-secrets"] == true || schema["x-prose"] == true,
            format: text("format").or(shape.format),
            description: text("description").or(shape.description),
            default: schema.get("default").filter(|default| !default.is_null()).cloned(),
            ..shape
        }
    }

    fn of_type(schema: &Value) -> Option<Self> {
        let listed = |value: &'_ Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
        let values = schema.get("enum").or(schema.get("const")).map(listed).unwrap_or_default();
        let types = schema.get("type").map(listed).unwrap_or_default();
        if types.is_empty() && values.is_empty() {
            return None;
        }
        let has = |name: &str| types.iter().any(|kind| kind == name);
        let description = schema["description"].as_str().filter(|_| values.len() == 1).map(str::to_owned);
        let word = |text: &str| Word { text: text.into(), description: description.clone() };
        Some(Self {
            null: has("null") || values.contains(&Value::Null),
            boolean: has("boolean") || values.iter().any(Value::is_boolean),
            integer: has("integer") || has("number") || values.iter().any(Value::is_number),
            fraction: has("number"),
            text: has("string") && values.is_empty(),
            words: values.iter().filter_map(Value::as_str).map(word).collect(),
            list: has("array").then(|| Self::of(&schema["items"]).into()),
            map: has("object").then(|| Fields::of(schema).into()),
            ..Self::default()
        })
    }

    /// Both at once, which is how a struct takes in a flattened enum.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (shape, Self { any: true, .. }) => shape,
            (Self { map: Some(ours), null, .. }, Self { map: Some(theirs), .. }) => {
                let others = ours.others.clone().filter(|_| theirs.known.is_empty());
                let known = ours.merged(*theirs, |ours, theirs| ours || theirs).known;
                Self { map: Some(Fields { known, others }.into()), null, ..Self::default() }
            }
            (_, narrower) => narrower,
        }
    }

    fn or(mut self, other: Self) -> Self {
        let references = self.references || other.references;
        if self.any || other.any {
            return Self { references, format: self.format.or(other.format), ..Self::anything() };
        }
        let (minimum, maximum) = match (self.integer, other.integer) {
            (true, true) => (None, None),
            _ => (self.minimum.or(other.minimum), self.maximum.or(other.maximum)),
        };
        let fresh = |word: &Word| self.words.iter().all(|known| known.text != word.text);
        let words: Vec<_> = other.words.into_iter().filter(fresh).collect();
        self.words.extend(words);
        Self {
            null: self.null || other.null,
            boolean: self.boolean || other.boolean,
            integer: self.integer || other.integer,
            fraction: self.fraction || other.fraction,
            text: self.text || other.text,
            words: self.words,
            list: joined(self.list, other.list, |ours, theirs| ours.or(*theirs).into()),
            map: joined(self.map, other.map, |ours, theirs| ours.merged(*theirs, |a, b| a && b).into()),
            minimum,
            maximum,
            references,
            format: self.format.or(other.format),
            description: self.description.or(other.description),
            ..Self::default()
        }
    }

    /// What it takes, in words.
    pub fn expected(&self) -> String {
        let quantity = match self.format.as_deref() {
            Some("period") => Some("a duration"),
            Some("size") => Some("a size"),
            Some("expression") => Some("an expression"),
            Some("template") => Some("a template"),
            Some("field") => Some("a field's path"),
            _ => None,
        };
        let scalars = [
            (self.any, "any value"),
            (self.text, "text"),
            (self.fraction, "a number"),
            (self.integer && !self.fraction, "a whole number"),
            (self.boolean, "true or false"),
        ];
        let scalars = scalars.into_iter().filter(|(allowed, _)| *allowed && quantity.is_none()).map(|(_, name)| name);
        let mut kinds: Vec<String> = quantity.into_iter().chain(scalars).map(Into::into).collect();
        kinds.extend(self.words.iter().map(|word| format!("`{}`", word.text)));
        kinds.extend(self.list.as_ref().map(|_| "a list".into()));
        kinds.extend(self.map.as_ref().map(|_| "a map".into()));
        match kinds.split_last() {
            Some((last, [])) => last.clone(),
            Some((last, others)) => format!("{} or {last}", others.join(", ")),
            None => "null".into(),
        }
    }

    /// Its bounds in words, if it has any.
    pub fn range(&self) -> Option<String> {
        match (self.minimum, self.maximum) {
            (Some(least), Some(most)) => Some(format!("from {least} to {most}")),
            (Some(least), None) => Some(format!("at least {least}")),
            (None, Some(most)) => Some(format!("at most {most}")),
            (None, None) => None,
        }
    }
}

impl Fields {
    /// Unless the schema says otherwise, a map with named keys has no others.
    fn of(schema: &Value) -> Self {
        let required = |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
        let field = |(name, schema): (&String, _)| Field {
            name: name.clone(),
            required: required(name),
            shape: Shape::of(schema),
        };
        let known: Vec<_> = schema["properties"].as_object().into_iter().flatten().map(field).collect();
        let patterned = schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
        let others = match patterned.or(schema.get("additionalProperties")) {
            Some(Value::Bool(false)) => None,
            Some(others) => Some(Shape::of(others)),
            None => known.is_empty().then(Shape::anything),
        };
        Self { known, others }
    }

    /// `required` decides from whether each side requires a key.
    fn merged(self, mut other: Self, required: fn(bool, bool) -> bool) -> Self {
        let mut known = Vec::new();
        for ours in self.known {
            let theirs = other.known.iter().position(|field| field.name == ours.name).map(|at| other.known.remove(at));
            known.push(match theirs {
                Some(theirs) => Field {
                    required: required(ours.required, theirs.required),
                    shape: ours.shape.or(theirs.shape),
                    ..ours
                },
                None => Field { required: required(ours.required, false), ..ours },
            });
        }
        known.extend(other.known.into_iter().map(|field| Field { required: required(false, field.required), ..field }));
        Self { known, others: joined(self.others, other.others, Shape::or) }
    }
}

fn joined<T>(ours: Option<T>, theirs: Option<T>, join: impl FnOnce(T, T) -> T) -> Option<T> {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => Some(join(ours, theirs)),
        (ours, theirs) => ours.or(theirs),
    }
}
