//! From text to the `cel` crate's syntax tree, within limits and with faults located.

use std::fmt::Display;
use std::ops::Range;

use cel::common::ast::{Expr, IdedExpr, SourceInfo};

use super::error::{CompileError, shortened};

const LONGEST: usize = 16 * 1024;
/// Parsing, compiling and evaluating all recurse once for each level.
const DEEPEST: u16 = 64;

/// An expression's place in the setting that holds it.
pub(super) struct Source<'a> {
    setting: &'a str,
    start: usize,
    offsets: SourceInfo,
}

/// Reads the expression at `range` of `setting`. Macros stay as the calls that they were written as.
pub(super) fn parse(setting: &str, range: Range<usize>) -> Result<(IdedExpr, Source<'_>), CompileError> {
    let (start, text) = (range.start, &setting[range]);
    if text.len() > LONGEST {
        return Err(CompileError::new(format_args!("the expression passes the limit of {LONGEST} bytes")));
    }
    if text.trim().is_empty() {
        return Err(CompileError::at(setting, start, "the expression is empty"));
    }
    let parser = cel::Env::default().parser().enable_optional_syntax(true).max_recursion_depth(DEEPEST);
    match parser.parse_with_source_info(text) {
        Ok((tree, offsets)) => Ok((tree, Source { setting, start, offsets })),
        Err(failure) if failure.to_string().contains("Recursion limit") => {
            Err(CompileError::new(format_args!("the expression passes the limit of {DEEPEST} levels of nesting")))
        }
        Err(failure) => {
            let first = failure.errors.iter().find(|error| error.pos.0 > 0);
            let offset = first.map_or(0, |error| offset_of(text, error.pos));
            Err(CompileError::at(setting, start + offset, explain(first.map_or("", |it| &it.msg), &text[offset..])))
        }
    }
}

fn offset_of(text: &str, (line, column): (isize, isize)) -> usize {
    let before = |count: isize| count.unsigned_abs().saturating_sub(1);
    let line_start: usize = text.split_inclusive('\n').take(before(line)).map(str::len).sum();
    line_start + text[line_start..].chars().take(before(column)).map(char::len_utf8).sum::<usize>()
}

/// The parser's own wording lists the tokens of its grammar, which helps nobody.
fn explain(complaint: &str, rest: &str) -> String {
    let Some(word) = rest.split_whitespace().next() else { return "the expression ends too soon".into() };
    if !complaint.starts_with("Syntax error") {
        return shortened(complaint, 100);
    }
    let advice = match word {
        "and" => "; write &&",
        "or" => "; write ||",
        _ if word.starts_with('=') => "; compare with ==",
        _ if word.starts_with(['"', '\'']) && complaint.contains("token recognition") => {
            "; close the quote, and write a backslash as \\\\ or the text as r'...'"
        }
        _ if word.starts_with("{{") || word.starts_with("}}") => "; an expression is written without {{ }}",
        _ => "",
    };
    format!("unexpected `{}`{advice}", shortened(word, 20))
}

impl Source<'_> {
    pub fn fault(&self, node: &IdedExpr, reason: impl Display) -> CompileError {
        CompileError::at(self.setting, self.offset(node), reason)
    }

    fn offset(&self, node: &IdedExpr) -> usize {
        let offset = self.start + self.offsets.offset_for(node.id).map_or(0, |(start, _)| start as usize);
        let Expr::Call(call) = &node.expr else { return offset };
        // The parser places a call at its bracket, but people look for it at its name.
        let before = self.setting[..self.setting.floor_char_boundary(offset)].trim_end();
        before.strip_suffix(&call.func_name).map_or(offset, str::len)
    }
}
