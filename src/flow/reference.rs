//! The module reference, as Markdown.

use serde_json::Value;

use super::document::{SHARED, shape_of};
use super::shape::{Field, Shape};
use crate::module::{Catalog, Example, Kind, ModuleType};

const INTRODUCTION: &str = "\
# Modules

<!-- Generated from each module's settings. To refresh it: UPDATE_DOCS=1 cargo test --lib reference -->

A **source** brings messages into a flow. A **transform** works on them with no I/O. An **action** talks to the
outside, and emits its result. [Flow files](flows.md) shows how to wire them.

Durations are written `250ms`, `5s` or `2h`, and sizes `512KiB` or `2GB`. Settings marked † take `${env:NAME}` and
`${file:PATH}`.
";

/// A page with every module's settings and example, and the shared settings once.
pub fn reference(catalog: Catalog) -> String {
    let mut modules: Vec<_> = catalog.iter().collect();
    modules.sort_by_key(|module| (module.kind as u8, module.name));
    let mut page = format!("{INTRODUCTION}\n| Type | Kind | Purpose |\n|---|---|---|\n");
    for module in &modules {
        let description = shape_of(module).description.clone().unwrap_or_default();
        let summary = cell(description.split("\n\n").next().unwrap_or_default());
        let purpose = summary.split_inclusive(". ").next().unwrap_or_default().trim();
        page += &format!("| [`{0}`](#{0}) | {1} | {purpose} |\n", module.name, kind(module));
    }
    page += &format!("\n## Settings of every module\n\n{}", table(SHARED.fields()));
    page.extend(modules.into_iter().map(section));
    page
}

fn kind(module: &ModuleType) -> &'static str {
    match module.kind {
        Kind::Source => "source",
        Kind::Transform => "transform",
        Kind::Action => "action",
    }
}

fn section(module: &'static ModuleType) -> String {
    let shape = shape_of(module);
    let Example { settings, input, output } = module.example;
    let mut blocks = vec![format!("\n## {}\n", module.name)];
    blocks.extend(shape.description.as_ref().map(|description| format!("{description}\n")));
    blocks.extend((!shape.fields().is_empty()).then(|| table(shape.fields())));
    blocks.push(fenced("yaml", &format!("type: {}\n{}", module.name, settings.trim())));
    if module.kind == Kind::Transform {
        blocks.push(format!("Given this `data`:\n\n{}", fenced("json", input)));
        blocks.push(format!("it emits:\n\n{}", fenced("json", output)));
    } else {
        let lines = [("In", input), ("Out", output)].into_iter().filter(|(_, words)| !words.is_empty());
        blocks.push(lines.map(|(side, words)| format!("- {side}: {}\n", words.trim())).collect());
    }
    blocks.join("\n")
}

fn fenced(language: &str, code: &str) -> String {
    format!("```{language}\n{}\n```\n", code.trim())
}

fn table(fields: &[Field]) -> String {
    let mut table = String::from("| Setting | Takes | Default | Meaning |\n|---|---|---|---|\n");
    rows(fields, "", &mut table);
    table
}

fn rows(fields: &[Field], prefix: &str, table: &mut String) {
    for Field { name, required, shape } in fields {
        let (suffix, inner) = match (&shape.list, shape.map.as_ref().and_then(|map| map.others.as_ref())) {
            (_, Some(values)) => (".*", values),
            (Some(items), _) if shape.map.is_none() => ("[]", &**items),
            _ => ("", shape),
        };
        let mark = if shape.references || inner.references { " †" } else { "" };
        let mut takes = shape.expected();
        if shape.minimum != Some(0.0) || shape.maximum.is_some() {
            takes.extend(shape.range().map(|range| format!(", {range}")));
        }
        if !suffix.is_empty() && (!inner.any || inner.format.is_some()) {
            takes += &format!(", each {} {}", if suffix == "[]" { "item" } else { "value" }, inner.expected());
        }
        let default = match &shape.default {
            _ if *required => "required".into(),
            Some(Value::String(text)) if !text.is_empty() => format!("`{text}`"),
            Some(Value::Array(items)) if items.is_empty() => String::new(),
            Some(Value::Object(_)) | None => String::new(),
            Some(other) => format!("`{other}`"),
        };
        *table += &format!("| `{prefix}{name}`{mark} | {takes} | {} | {} |\n", cell(&default), cell(&meaning(shape)));
        rows(inner.fields(), &format!("{prefix}{name}{suffix}."), table);
    }
}

fn meaning(shape: &Shape) -> String {
    let explained = shape.words.iter().filter_map(|word| Some((&word.text, word.description.as_ref()?)));
    let words = explained.filter(|(_, text)| shape.description.as_ref() != Some(text));
    let words = words.map(|(word, text)| format!("`{word}`: {text}"));
    shape.description.clone().into_iter().chain(words).collect::<Vec<_>>().join("<br>")
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}
