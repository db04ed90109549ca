//! What a source asks of the endpoint: a path, and the methods on it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub path: PathPattern,
    pub accepts: Accepts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Accepts {
    Methods(Vec<Method>),
    WebSocket,
}

/// An HTTP method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Options,
}

/// A path in which `+` stands for one level, and a final `#` for any number of them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct PathPattern(#[schemars(with = "String")] Vec<Level>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Exactly(String),
    One,
    Rest,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidPath {
    #[error("'+' and '#' each stand for whole levels, as in /devices/+/# (write %2B or %23 for the character itself)")]
    PartOfALevel,
    #[error("'#' can only be the last level of a path")]
    RestNotLast,
    #[error("write only the path, as in /ingest: the host is the node's httpAddress, and the query is in meta.query")]
    NotOnlyAPath,
    #[error("{0:?} would match only itself: write '+' for any one level or '#' for the rest, and read meta.path")]
    ForeignWildcard(String),
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
            Self::Options => "OPTIONS",
        }
    }
}

impl Accepts {
    /// Names a kind of request that both would take.
    pub(super) fn overlap(&self, other: &Self) -> Option<&'static str> {
        match (self, other) {
            (Self::WebSocket, Self::WebSocket) => Some("WebSocket"),
            (Self::Methods(ours), Self::Methods(theirs)) => {
                ours.iter().find(|method| theirs.contains(method)).map(|method| method.as_str())
            }
            _ => None,
        }
    }
}

impl PathPattern {
    pub(super) fn levels(&self) -> &[Level] {
        &self.0
    }
}

/// The levels of a path, still percent-encoded. Slashes at either end, or doubled, make no difference.
pub(super) fn levels(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|level| !level.is_empty())
}

impl FromStr for PathPattern {
    type Err = InvalidPath;

    fn from_str(text: &str) -> Result<Self, InvalidPath> {
        if text.contains('?') || text.contains("://") {
            return Err(InvalidPath::NotOnlyAPath);
        }
        let level = |level: &str| match level {
            "+" => Ok(Level::One),
            "#" => Ok(Level::Rest),
            _ if level.contains(['+', '#']) => Err(InvalidPath::PartOfALevel),
            _ if level.starts_with(['*', ':', '{']) => Err(InvalidPath::ForeignWildcard(level.into())),
            _ => Ok(Level::Exactly(percent_decode_str(level).decode_utf8_lossy().into())),
        };
        let levels = levels(text).map(level).collect::<Result<Vec<_>, _>>()?;
        if levels.iter().rev().skip(1).any(|level| *level == Level::Rest) {
            return Err(InvalidPath::RestNotLast);
        }
        Ok(Self(levels))
    }
}

impl TryFrom<String> for PathPattern {
    type Error = InvalidPath;

    fn try_from(text: String) -> Result<Self, InvalidPath> {
        text.parse()
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = self.0.iter().map(|level| match level {
            Level::Exactly(name) => name.as_str(),
            Level::One => "+",
            Level::Rest => "#",
        });
        write!(f, "/{}", levels.collect::<Vec<_>>().join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_would_not_match_what_its_author_meant_is_refused() {
        let fault = |path: &str| path.parse::<PathPattern>().unwrap_err();
        assert_eq!(fault("/line+/x"), InvalidPath::PartOfALevel);
        assert_eq!(fault("/#/x"), InvalidPath::RestNotLast);
        assert_eq!(fault("http://gateway/x"), InvalidPath::NotOnlyAPath);
        assert_eq!(fault("/devices/:id"), InvalidPath::ForeignWildcard(":id".into()));
    }
}
