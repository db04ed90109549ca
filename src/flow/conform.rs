//! Checks a tree against a shape, and keeps what fits.

use serde_json::Value;

use super::diagnostics::{Faults, Place};
use super::scalar::{self, Misfit};
use super::setting::{Body, Setting};
use super::shape::{Field, Shape};
use super::yaml::{Content, Entry, Node};
use crate::settings::{InvalidReference, Part, split_references};

pub(super) struct Conform<'r> {
    pub faults: &'r mut Faults,
}

/// The keys of one map, sorted by whose they are.
pub(super) struct Section<'s> {
    fields: &'s [Field],
    pub settings: Vec<Setting>,
    /// Keys that were written, or probably meant, but whose values are unusable.
    pub lost: Vec<&'s str>,
    /// Whether anything else is missing from it.
    pub damaged: bool,
}

impl<'s> Section<'s> {
    pub fn new(fields: &'s [Field]) -> Self {
        Self { fields, settings: Vec::new(), lost: Vec::new(), damaged: false }
    }

    fn field(&self, name: &str) -> Option<&'s Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn into_setting(self, place: Place) -> Setting {
        let damaged = self.damaged || !self.lost.is_empty() || self.settings.iter().any(|setting| setting.damaged);
        Setting { key: String::new(), place, damaged, body: Body::Map(self.settings) }
    }
}

impl Conform<'_> {
    /// Puts each entry into the section that knows its key, and reports unknown and missing keys.
    pub fn sections<'e, 't: 'e>(
        &mut self,
        entries: impl IntoIterator<Item = &'e Entry<'t>>,
        sections: &mut [Section<'_>],
        place: &Place,
        references: bool,
    ) {
        for entry in entries {
            let place = place.field(&entry.key, entry.at);
            let owner = sections.iter_mut().find_map(|section| Some((section.field(&entry.key)?, section)));
            if let Some((field, section)) = owner {
                match self.entry(entry, &field.shape, place, references) {
                    Some(setting) => section.settings.push(setting),
                    None => section.lost.push(&field.name),
                }
                continue;
            }
            let known = sections.iter().flat_map(|section| section.fields).map(|field| field.name.as_str());
            let meant = self.faults.unknown(&place, "unknown key", &entry.key, known);
            for section in sections.iter_mut() {
                section.lost.extend(meant.and_then(|meant| section.field(meant)).map(|field| field.name.as_str()));
            }
        }
        for section in sections {
            for field in section.fields.iter().filter(|field| field.required) {
                let name = field.name.as_str();
                if !section.lost.contains(&name) && section.settings.iter().all(|setting| setting.key != name) {
                    let advice = format_args!("it takes {}", field.shape.expected());
                    self.faults.advise(place, format_args!("`{name}` is missing"), advice);
                    section.lost.push(name);
                }
            }
        }
    }

    /// The entries of a node that must be a map.
    pub fn entries<'n, 't>(&mut self, node: &'n Node<'t>, place: &Place, expected: &str) -> Option<&'n [Entry<'t>]> {
        match &node.content {
            Content::Map(entries) => return Some(entries),
            Content::Broken => {}
            other => self.faults.add(place, format_args!("expected {expected}, found {}", found(other))),
        }
        None
    }

    fn entry(&mut self, entry: &Entry<'_>, shape: &Shape, place: Place, references: bool) -> Option<Setting> {
        Some(Setting { key: entry.key.to_string(), ..self.node(&entry.value, shape, place, references)? })
    }

    /// `place` is that of its key. `None` means that a fault has been reported.
    fn node(&mut self, node: &Node<'_>, shape: &Shape, place: Place, references: bool) -> Option<Setting> {
        let references = references || shape.references;
        let takes_scalar = shape.any || shape.text || shape.integer || shape.boolean || !shape.words.is_empty();
        let item_shape = shape.list.as_deref().or(shape.any.then_some(shape));
        match (&node.content, item_shape) {
            (Content::Broken, _) => None,
            (Content::Scalar { text, quoted }, _) => {
                let place = place.moved_to(node.at);
                let value = self.scalar(text, *quoted, shape, &place, references)?;
                Some(Setting { key: String::new(), place, damaged: false, body: Body::Scalar(value) })
            }
            (Content::List(items), Some(shape)) => Some(self.list(items, shape, place, references)),
            (Content::Map(entries), _) if shape.any || shape.map.is_some() => {
                Some(self.map(entries, shape, place, references))
            }
            // A section whose lines are all commented out is empty. A value that is commented out, as in
            // `token: #1`, must not pass for an unset one.
            (Content::Omitted { .. }, _) if !takes_scalar && shape.map.is_some() => {
                Some(self.map(&[], shape, place, references))
            }
            (Content::Omitted { .. }, Some(item)) if !takes_scalar => Some(self.list(&[], item, place, references)),
            (Content::Omitted { comment }, _) => {
                let advice = match comment {
                    true => "`#` starts a comment, so put a value that begins with it in quotes".into(),
                    false => format!("it takes {}", shape.expected()),
                };
                self.faults.advise(&place, "the value is missing", advice);
                None
            }
            (other, _) => {
                let inline = node.at.line == place.at.line;
                let advice = (shape.text && inline).then(|| "if it is meant as text, put it in quotes".into());
                let message = format_args!("expected {}, found {}", shape.expected(), found(other));
                self.faults.suggest(&place, message, advice);
                None
            }
        }
    }

    fn list(&mut self, items: &[Node<'_>], shape: &Shape, place: Place, references: bool) -> Setting {
        let conform = |(at, item): (_, &Node<'_>)| self.node(item, shape, place.item(at, item.at), references);
        let kept: Vec<_> = items.iter().enumerate().filter_map(conform).collect();
        let damaged = kept.len() < items.len() || kept.iter().any(|item| item.damaged);
        Setting { key: String::new(), place, damaged, body: Body::List(kept) }
    }

    fn map(&mut self, entries: &[Entry<'_>], shape: &Shape, place: Place, references: bool) -> Setting {
        let mut section = [Section::new(shape.fields())];
        let others = shape.map.as_ref().map_or(Some(shape), |map| map.others.as_ref());
        let is_named = |entry: &&Entry<'_>| others.is_none() || shape.fields().iter().any(|it| it.name == entry.key);
        self.sections(entries.iter().filter(is_named), &mut section, &place, references);
        let [mut section] = section;
        for (entry, shape) in entries.iter().filter(|entry| !is_named(entry)).zip(others.into_iter().cycle()) {
            let place = place.field(&entry.key, entry.at);
            let key_fits = self.literal(&entry.key, &place);
            match self.entry(entry, shape, place, references).filter(|_| key_fits) {
                Some(setting) => section.settings.push(setting),
                None => section.damaged = true,
            }
        }
        section.into_setting(place)
    }

    fn scalar(&mut self, text: &str, quoted: bool, shape: &Shape, place: &Place, references: bool) -> Option<Value> {
        if !references && !self.literal(text, place) {
            return None;
        }
        match scalar::interpret(text, quoted, shape) {
            Ok(value) => return Some(value),
            Err(Misfit::OutOfRange) => {
                self.faults.add(place, format_args!("must be {}, not {text}", shape.range().unwrap_or_default()));
            }
            Err(Misfit::Inexact) => {
                let advice = shape.any.then(|| "put it in quotes to keep it as text".into());
                self.faults.suggest(place, format_args!("`{text}` does not fit in a 64-bit number"), advice);
            }
            Err(Misfit::Kind) if !shape.words.is_empty() => {
                let words = shape.words.iter().map(|word| word.text.as_str());
                self.faults.unknown(place, format_args!("unknown value `{text}`"), text, words);
            }
            Err(Misfit::Kind) => self.faults.add(place, format_args!("expected {}, found `{text}`", shape.expected())),
        }
        None
    }

    /// Whether `text` is free of references, which nothing would resolve here.
    fn literal(&mut self, text: &str, place: &Place) -> bool {
        let found = holds_reference(text);
        if found {
            let advice = "only settings such as passwords, addresses and headers take them";
            self.faults.advise(place, "`${env:..}` and `${file:..}` are not resolved here", advice);
        }
        !found
    }
}

/// Each `${` is judged by itself, so that one with another meaning, as in a script, hides no reference.
fn holds_reference(text: &str) -> bool {
    let mut pieces = text.split("${");
    let before = pieces.clone();
    pieces.next();
    before.zip(pieces).any(|(before, after)| {
        let inside = after.split_once('}').filter(|_| !before.ends_with('$'));
        inside.is_some_and(|(inside, _)| match split_references(&format!("${{{inside}}}")) {
            Ok(parts) => matches!(parts[..], [Part::Reference(_)]),
            Err(fault) => matches!(fault, InvalidReference::Variable(_)),
        })
    })
}

fn found(content: &Content<'_>) -> &'static str {
    match content {
        Content::Omitted { .. } | Content::Broken => "nothing",
        Content::Scalar { .. } => "a single value",
        Content::List(_) => "a list",
        Content::Map(_) => "a map",
    }
}
