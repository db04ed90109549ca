//! The OpenAPI 3.1 document, made from the table of routes.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::Code;
use super::body::Content;
use super::route::Route;
use super::tokens::Right;
use crate::flow::Diagnostics;
use crate::runtime::Orphan;

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    // What is optional differs between reading and writing a type, so requests share no component with answers.
    let requests = &mut settings.clone().with(|it| it.inline_subschemas = true).into_generator();
    let answers = &mut settings.for_serialize().into_generator();
    let mut paths = json!({});
    for Route { method, path, summary, needs, types, .. } in routes {
        let mut inputs = parameters(&(types.path)(requests), "path");
        inputs.extend(parameters(&(types.query)(requests), "query"));
        let mut responses = match content((types.answer)(answers)) {
            Some(content) => json!({ "200": { "description": "Done", "content": content } }),
            None => json!({ "204": { "description": "Done" } }),
        };
        responses["default"] = json!({ "$ref": "#/components/responses/Problem" });
        let mut operation = json!({ "summary": summary, "parameters": inputs, "responses": responses });
        if let Some(content) = content((types.body)(requests)) {
            operation["requestBody"] = json!({ "required": true, "content": content });
        }
        if *needs == Right::None {
            operation["security"] = json!([]);
        }
        paths[path][method.as_str().to_lowercase()] = operation;
    }
    let problem = json!({
        "type": "object",
        "required": ["title", "status", "code", "detail"],
        "properties": {
            "title": { "type": "string" },
            "status": { "type": "integer" },
            "code": { "type": "string", "examples": Code::ALL.iter().map(|code| code.as_str()).collect::<Value>() },
            "detail": { "type": "string" },
            "faults": answers.subschema_for::<Diagnostics>(),
            "orphans": answers.subschema_for::<Vec<Orphan>>(),
            "line": { "type": "integer" },
            "limit": { "type": "integer" },
        },
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Millrace", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": {
                "Problem": { "description": "Refused", "content": { "application/problem+json": { "schema": problem } } },
            },
            "schemas": answers.take_definitions(true),
        },
    })
}

/// Each field of a struct as a parameter.
fn parameters(schema: &Schema, place: &str) -> Vec<Value> {
    let fields = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let parameter = |(name, mut field): (String, Value)| {
        // A parameter can be left out, but a URL has no way to write null.
        for choices in ["type", "enum"] {
            if let Some(Value::Array(choices)) = field.get_mut(choices) {
                choices.retain(|choice| choice != "null" && !choice.is_null());
            }
        }
        json!({ "name": name, "in": place, "required": place == "path", "schema": field })
    };
    fields.into_iter().map(parameter).collect()
}

fn content(content: Content) -> Option<Map<String, Value>> {
    let types = content.into_iter().map(|(media_type, schema)| (media_type.into(), json!({ "schema": schema })));
    Some(types.collect::<Map<_, _>>()).filter(|types| !types.is_empty())
}
