//! Topic names, and the filters that match them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Only the node's notifier publishes under this first level.
pub const RESERVED: &str = "$crosser";
/// Bounds the depth of the subscription tree, which is walked by recursion.
const MAX_LEVELS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("a topic cannot be empty")]
    Empty,
    #[error("a topic has at most 65,535 bytes")]
    TooLong,
    #[error("a topic cannot contain the NUL character")]
    Nul,
    #[error("a topic to publish on cannot contain '+' or '#'")]
    Wildcard,
    #[error("'+' and '#' must each be a whole level, and '#' the last, as in plant/+/line/#")]
    MisplacedWildcard,
    #[error("a topic filter has at most {MAX_LEVELS} levels")]
    TooDeep,
    #[error("a shared subscription is written $share/GROUP/FILTER, with no '+' or '#' in the group")]
    Share,
}

/// Checks a topic that is to be published on.
pub fn check_name(topic: &str) -> Result<(), TopicError> {
    check_length(topic)?;
    // With no early exit, the compiler checks many bytes at a time.
    if topic.bytes().fold(false, |found, byte| found | matches!(byte, 0 | b'+' | b'#')) {
        return Err(if topic.contains('\0') { TopicError::Nul } else { TopicError::Wildcard });
    }
    Ok(())
}

pub fn is_reserved(topic: &str) -> bool {
    topic.strip_prefix(RESERVED).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn check_length(text: &str) -> Result<(), TopicError> {
    match text.len() {
        0 => Err(TopicError::Empty),
        1..=0xffff => Ok(()),
        _ => Err(TopicError::TooLong),
    }
}

/// A topic filter: `+` stands for one level, and a final `#` for any number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Filter(Arc<str>);

impl Filter {
    /// As it was written, with any `$share/GROUP/`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The group of a shared subscription.
    pub fn group(&self) -> Option<&str> {
        self.shared().map(|(group, _)| group)
    }

    /// The part that topics are matched against.
    pub fn pattern(&self) -> &str {
        self.shared().map_or(&self.0, |(_, pattern)| pattern)
    }

    /// What every matching topic starts with.
    pub fn prefix(&self) -> &str {
        let pattern = self.pattern();
        pattern.find(['+', '#']).map_or(pattern, |wildcard| &pattern[..wildcard.saturating_sub(1)])
    }

    pub fn matches(&self, topic: &str) -> bool {
        let pattern = self.pattern();
        if topic.starts_with('$') && pattern.starts_with(['+', '#']) {
            return false;
        }
        let mut levels = topic.split('/');
        for wanted in pattern.split('/') {
            if wanted == "#" {
                return true;
            }
            if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
                return false;
            }
        }
        levels.next().is_none()
    }

    fn shared(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix("$share/")?.split_once('/')
    }
}

impl FromStr for Filter {
    type Err = TopicError;

    fn from_str(text: &str) -> Result<Self, TopicError> {
        check_length(text)?;
        if text.contains('\0') {
            return Err(TopicError::Nul);
        }
        let filter = Self(text.into());
        let pattern = filter.pattern();
        let named = |group: &str| !group.is_empty() && !group.contains(['+', '#']);
        if text.starts_with("$share/") && (pattern.is_empty() || !filter.group().is_some_and(named)) {
            return Err(TopicError::Share);
        }
        if pattern.split('/').any(|level| level.len() > 1 && level.contains(['+', '#'])) || pattern.contains("#/") {
            return Err(TopicError::MisplacedWildcard);
        }
        if pattern.split('/').count() > MAX_LEVELS {
            return Err(TopicError::TooDeep);
        }
        Ok(filter)
    }
}

impl TryFrom<String> for Filter {
    type Error = TopicError;

    fn try_from(text: String) -> Result<Self, TopicError> {
        text.parse()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_whole_levels_and_skip_dollar_topics() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/#", "ab", false),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("+/+", "/a", true),
            ("+", "/a", false),
            ("#", "$crosser/node", false),
            ("+/node", "$crosser/node", false),
            ("$crosser/#", "$crosser/node", true),
            ("$share/group/a/+", "a/b", true),
        ] {
            let parsed: Filter = filter.parse().unwrap();
            assert_eq!(parsed.matches(topic), expected, "{filter} on {topic}");
            assert!(!expected || topic.starts_with(parsed.prefix()));
        }
    }

    #[test]
    fn a_bad_filter_or_name_says_what_is_wrong() {
        for (filter, error) in [
            ("", TopicError::Empty),
            ("a\0", TopicError::Nul),
            ("a+", TopicError::MisplacedWildcard),
            ("#/a", TopicError::MisplacedWildcard),
            ("$share/group", TopicError::Share),
            ("$share/+/a", TopicError::Share),
            ("$share/group/", TopicError::Share),
            (&"/".repeat(MAX_LEVELS), TopicError::TooDeep),
        ] {
            assert_eq!(filter.parse::<Filter>(), Err(error), "{filter}");
        }
        assert_eq!(check_name("a/+"), Err(TopicError::Wildcard));
        assert_eq!(check_name("a\0"), Err(TopicError::Nul));
    }
}
