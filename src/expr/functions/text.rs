//! Searching and reshaping text. Positions count characters from 0.

use super::{Arguments, Function};
use crate::expr::error::Evaluated;
use crate::message::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("contains(text, part)", |it| Ok(it.text(0)?.contains(it.text(1)?).into())),
    Function("startsWith(text, part)", |it| Ok(it.text(0)?.starts_with(it.text(1)?).into())),
    Function("endsWith(text, part)", |it| Ok(it.text(0)?.ends_with(it.text(1)?).into())),
    Function("indexOf(text, part)", index_of),
    Function("lower(text)", |it| Ok(it.text(0)?.to_lowercase().into())),
    Function("upper(text)", |it| Ok(it.text(0)?.to_uppercase().into())),
    Function("trim(text)", |it| Ok(it.text(0)?.trim().into())),
    Function("substring(text, start, end?)", substring),
    Function("split(text, separator)", split),
    Function("join(list, separator?)", join),
    Function("replace(text, part, replacement)", replace),
    Function("matches(text, pattern)", |it| Ok(it.pattern(1)?.is_match(it.text(0)?).into())),
    Function("extract(text, pattern)", extract),
    Function("replaceMatches(text, pattern, replacement)", replace_matches),
];

fn index_of(it: &Arguments) -> Evaluated<Value> {
    let text = it.text(0)?;
    Ok(text.find(it.text(1)?).map_or(-1, |at| text[..at].chars().count() as i64).into())
}

fn substring(it: &Arguments) -> Evaluated<Value> {
    let text = it.text(0)?;
    let range = it.range(text.chars().count())?;
    Ok(Value::Text(text.chars().skip(range.start).take(range.len()).collect()))
}

fn split(it: &Arguments) -> Evaluated<Value> {
    let (text, separator) = (it.text(0)?, it.text(1)?);
    // Splitting at nothing gives the characters, without the empty ends that Rust adds.
    let pieces = text.split(separator).filter(|piece| !(piece.is_empty() && separator.is_empty()));
    let pieces = pieces.map(|piece| it.budget.spend(size_of::<Value>()).map(|()| piece.into()));
    pieces.collect::<Evaluated<Vec<Value>>>().map(Value::from)
}

fn join(it: &Arguments) -> Evaluated<Value> {
    let (items, separator) = (it.list(0)?, it.optional(1, Arguments::text)?.unwrap_or(""));
    it.budget.spend(items.len().saturating_mul(separator.len()))?;
    Ok(items.iter().map(Value::to_string).collect::<Vec<_>>().join(separator).into())
}

fn replace(it: &Arguments) -> Evaluated<Value> {
    let (text, part, replacement) = (it.text(0)?, it.text(1)?, it.text(2)?);
    it.budget.spend(text.matches(part).count().saturating_mul(replacement.len()))?;
    Ok(text.replace(part, replacement).into())
}

fn extract(it: &Arguments) -> Evaluated<Value> {
    let pattern = it.pattern(1)?;
    let group = usize::from(pattern.captures_len() > 1);
    let found = pattern.captures(it.text(0)?).and_then(|groups| groups.get(group));
    Ok(found.map_or(Value::Null, |found| found.as_str().into()))
}

fn replace_matches(it: &Arguments) -> Evaluated<Value> {
    let (text, replacement) = (it.text(0)?, it.text(2)?);
    let references = replacement.matches('$').count();
    let (mut out, mut copied) = (String::new(), 0);
    for groups in it.pattern(1)?.captures_iter(text) {
        let found = groups.get_match();
        it.budget.spend(replacement.len().saturating_add(references.saturating_mul(found.len())))?;
        out.push_str(&text[copied..found.start()]);
        groups.expand(replacement, &mut out);
        copied = found.end();
    }
    Ok((out + &text[copied..]).into())
}
