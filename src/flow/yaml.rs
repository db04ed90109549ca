//! YAML, and so JSON, as a tree with positions.
//!
//! Scalars stay text. Only a setting's schema can tell whether `007` or `no` is meant as text, which
//! is why this reads the parser's events rather than going through serde.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Marker, Parser, ScanError, Span, StrInput, Tag};

use super::advice;
use super::diagnostics::{Faults, Place, Position};
use crate::settings::Limits;

const QUOTE: &str = "put the whole value in quotes";

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub at: Position,
    pub content: Content<'a>,
}

#[derive(Clone)]
pub(super) enum Content<'a> {
    /// A key with nothing after it, or only a comment.
    Omitted {
        comment: bool,
    },
    Scalar {
        text: Cow<'a, str>,
        quoted: bool,
    },
    List(Rc<[Node<'a>]>),
    Map(Rc<[Entry<'a>]>),
    /// Its fault has been reported.
    Broken,
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub at: Position,
    pub value: Node<'a>,
}

/// The one document in `text`, unless a fault stops the reading.
pub(super) fn read<'a>(text: &'a str, limits: &Limits, faults: &mut Faults) -> Option<Node<'a>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    // The parser's own nesting limits stand just past ours, whose message names the setting.
    let options = granit_parser::options! {
        emit_comments: false,
        flow_nesting_limit: limits.max_nesting + 1,
        block_nesting_limit: limits.max_nesting + 1,
    };
    let events = Parser::new_from_str_with_options(text, options);
    Reader { text, events, limits, faults, anchors: HashMap::default(), trail: Vec::new(), size: 0, deepest: 0 }
        .document()
}

struct Reader<'a, 'r> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    limits: &'r Limits,
    faults: &'r mut Faults,
    anchors: HashMap<usize, Anchored<'a>>,
    /// The keys and indexes that lead to the node being read.
    trail: Vec<Step<'a>>,
    /// A lower bound on the bytes read so far, had every alias been written out.
    size: usize,
    /// The deepest level reached inside the node being read.
    deepest: usize,
}

enum Step<'a> {
    Key(Cow<'a, str>),
    Index(usize),
}

struct Anchored<'a> {
    node: Node<'a>,
    size: usize,
    levels: usize,
}

impl<'a> Reader<'a, '_> {
    fn document(&mut self) -> Option<Node<'a>> {
        let mut root = None;
        loop {
            let (event, span) = self.next()?;
            match &event {
                Event::StreamEnd { .. } => break,
                Event::Scalar { style, tag: None, .. } if style.is_omitted() => {}
                _ if !event.is_node() => {}
                _ if root.is_none() => root = Some(self.node(event, span, 0)?),
                _ => {
                    let place = self.place(position(span.start));
                    self.faults.advise(&place, "a second document starts here", "keep each flow in a file of its own");
                    break;
                }
            }
        }
        if root.is_none() {
            self.faults.advise(&self.place(Position::START), "the file is empty", "a flow needs `id` and `modules`");
        }
        root
    }

    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        self.events.next()?.map_err(|error| self.syntax_fault(&error)).ok()
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Option<Node<'a>> {
        let at = position(span.start);
        let (anchor, size_before) = (event.anchor_id(), self.size);
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        let tagged_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        let strange_tag = event.tag().filter(|tag| !tag.is_yaml_core_schema()).map(Tag::original);
        let mut content = match event {
            Event::Scalar { style, .. } if style.is_omitted() && !tagged_text => {
                let rest = self.rest_of_line(span.start).trim_start_matches([':', '-', ' ', '\t']);
                Content::Omitted { comment: rest.starts_with('#') }
            }
            Event::Scalar { value, style, .. } => self.scalar(value, tagged_text || !style.is_plain(), span),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, at, depth)?,
            Event::SequenceStart { .. } => self.list(at, depth + 1)?,
            Event::MappingStart { .. } => self.map(span, depth + 1)?,
            _ => Content::Omitted { comment: false },
        };
        if let Some(tag) = strange_tag {
            let place = self.place(span.tag_start().map_or(at, position));
            self.faults.advise(&place, format_args!("YAML reads `{tag}` as a tag"), QUOTE);
            content = Content::Broken;
        }
        self.size += 1;
        let node = Node { at, content };
        if let Some(anchor) = anchor {
            let (size, levels) = (self.size - size_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), size, levels });
        }
        self.deepest = self.deepest.max(deepest_before);
        Some(node)
    }

    fn scalar(&mut self, text: Cow<'a, str>, quoted: bool, span: Span) -> Content<'a> {
        self.size += text.len();
        if !quoted && text.ends_with('/') && self.rest_of_line(span.end).trim() == "#" {
            let place = self.place(position(span.start));
            self.faults.advise(&place, "a `#` after a space starts a comment", format_args!("write \"{text}#\""));
            return Content::Broken;
        }
        Content::Scalar { text, quoted }
    }

    fn alias(&mut self, anchor: usize, at: Position, depth: usize) -> Option<Content<'a>> {
        let Some(Anchored { node, size, levels }) = self.anchors.get(&anchor) else {
            self.faults.add(&self.place(at), "this alias is inside the value that it stands for");
            return Some(Content::Broken);
        };
        let (content, levels) = (node.content.clone(), *levels);
        self.size = self.size.saturating_add(*size);
        let limit = self.limits.max_flow_file_size;
        if self.size > limit.as_usize() {
            let message = format_args!("aliases make the flow larger than limits.maxFlowFileSize ({limit})");
            self.faults.add(&self.place(at), message);
            return None;
        }
        self.reach(depth + levels, at)?;
        Some(content)
    }

    fn list(&mut self, at: Position, depth: usize) -> Option<Content<'a>> {
        self.reach(depth, at)?;
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Some(Content::List(items.into()));
            }
            items.push(self.child(Step::Index(items.len()), event, span, depth)?);
        }
    }

    fn map(&mut self, start: Span, depth: usize) -> Option<Content<'a>> {
        self.reach(depth, position(start.start))?;
        let (mut entries, mut merged, mut broken) = (Vec::new(), Vec::new(), false);
        let mut lines = HashMap::default();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let Node { at, content } = self.node(event, span, depth)?;
            let Content::Scalar { text: key, quoted } = content else {
                if self.rest_of_line(start.start).starts_with("{{") {
                    let place = self.place(position(start.start));
                    self.faults.advise(&place, "YAML reads an unquoted `{{` as a map", QUOTE);
                } else if !matches!(content, Content::Broken) {
                    self.faults.add(&self.place(at), "a key must be text");
                }
                let (event, span) = self.next()?;
                self.node(event, span, depth)?;
                broken = true;
                continue;
            };
            let (event, span) = self.next_under(&key)?;
            let value = self.child(Step::Key(key.clone()), event, span, depth)?;
            if key == "<<" && !quoted {
                broken |= !self.merge(&value, &mut merged);
            } else if let Some(line) = lines.get(&key) {
                let place = self.place(at).field(&key, at);
                self.faults.advise(&place, format_args!("this key is already on line {line}"), "remove or rename one");
            } else {
                lines.insert(key.clone(), at.line);
                entries.push(Entry { key, at, value });
            }
        }
        // A map's own keys beat merged ones, and an earlier merge beats a later one.
        let mut seen = HashSet::default();
        merged.retain(|entry| !lines.contains_key(&entry.key) && seen.insert(entry.key.clone()));
        Some(if broken { Content::Broken } else { Content::Map(merged.into_iter().chain(entries).collect()) })
    }

    fn merge(&mut self, from: &Node<'a>, merged: &mut Vec<Entry<'a>>) -> bool {
        match &from.content {
            Content::Map(entries) => merged.extend_from_slice(entries),
            Content::List(maps) => return maps.iter().all(|map| self.merge(map, merged)),
            Content::Broken => return false,
            _ => {
                self.faults.add(&self.place(from.at), "`<<` takes a map or a list of maps");
                return false;
            }
        }
        true
    }

    /// The next event, with `key` named in any fault of syntax.
    fn next_under(&mut self, key: &Cow<'a, str>) -> Option<(Event<'a>, Span)> {
        self.trail.push(Step::Key(key.clone()));
        let next = self.next();
        self.trail.pop();
        next
    }

    fn child(&mut self, step: Step<'a>, event: Event<'a>, span: Span, depth: usize) -> Option<Node<'a>> {
        self.trail.push(step);
        let node = self.node(event, span, depth);
        self.trail.pop();
        node
    }

    fn reach(&mut self, depth: usize, at: Position) -> Option<()> {
        self.deepest = self.deepest.max(depth);
        if depth > self.limits.max_nesting {
            self.too_deep(at);
            return None;
        }
        Some(())
    }

    fn too_deep(&mut self, at: Position) {
        let limit = self.limits.max_nesting;
        self.faults.add(&self.place(at), format_args!("nested deeper than limits.maxNesting ({limit})"));
    }

    fn syntax_fault(&mut self, error: &ScanError) {
        let at = position(*error.marker());
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return self.too_deep(at);
        }
        if self.faults.is_on_line(at.line) {
            return;
        }
        let language = if advice::is_json(self.text) { "JSON" } else { "YAML" };
        let message = format!("invalid {language}: {}", error.info());
        self.faults.suggest(&self.place(at), message, advice::for_syntax(self.text, at.line));
    }

    /// Enough of the line from `marker` on to see what comes next. A JSON file may be one long line.
    fn rest_of_line(&self, marker: Marker) -> &'a str {
        let rest = marker.byte_offset().and_then(|offset| self.text.get(offset..)).unwrap_or_default();
        rest[..rest.floor_char_boundary(80)].lines().next().unwrap_or_default()
    }

    fn place(&self, at: Position) -> Place {
        let steps = if self.faults.is_full() { &[] } else { self.trail.as_slice() };
        steps.iter().fold(Place::unnamed(at), |place, step| match step {
            Step::Key(key) => place.field(key, at),
            Step::Index(index) => place.item(*index, at),
        })
    }
}

fn position(marker: Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}
