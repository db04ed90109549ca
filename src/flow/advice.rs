//! What usually lies behind a fault of syntax. The parser says only what it expected.

const NO_BREAK_SPACE: char = '\u{a0}';

pub(super) fn is_json(text: &str) -> bool {
    let mut filled = text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !is_c_comment(line));
    filled.next().is_some_and(|line| line.starts_with('{'))
}

/// Advice for a fault on line `number`.
pub(super) fn for_syntax(text: &str, number: usize) -> Option<String> {
    let is_json = is_json(text);
    // The parser takes these for text, and so stumbles only later.
    let earlier = text.lines().zip(1..=number).find_map(|(line, number)| {
        let content = line.trim_start();
        let after_key = content.split_once(':').is_some_and(|(_, rest)| rest.starts_with(NO_BREAK_SPACE));
        if content.starts_with("```") && number == 1 {
            Some("remove the ``` lines around the flow".into())
        } else if after_key || line.trim_start_matches(' ').starts_with(NO_BREAK_SPACE) {
            Some(format!("line {number} has a no-break space where a plain one belongs"))
        } else {
            (is_c_comment(content) && is_json).then(|| format!("JSON has no comments, so remove line {number}"))
        }
    });
    if is_json {
        return earlier.or_else(|| Some("look for a missing comma, quote or bracket here or just before".into()));
    }
    earlier.or_else(|| for_yaml(text.lines().nth(number - 1)?).map(Into::into))
}

fn is_c_comment(content: &str) -> bool {
    content.starts_with("//") || content.starts_with("/*")
}

fn for_yaml(line: &str) -> Option<&'static str> {
    if line.trim_start_matches(' ').starts_with('\t') {
        return Some("indent with spaces, not tabs");
    }
    let value = line.split_once(": ").map_or("", |(_, value)| value.trim());
    if value.starts_with('"') && value.contains('\\') {
        return Some("between double quotes `\\` starts an escape, so use single quotes");
    }
    let special = value.starts_with(['"', '\'', '*', '&', '!', '%', '@', '`', '>', '|', '[', '{']);
    if special || value.contains(": ") || value.ends_with(':') {
        return Some("if the value is meant as text, put all of it in quotes");
    }
    (!line.trim().is_empty()).then_some("check the indentation, and that a colon and a space follow each key")
}
