//! Why a command failed.

use std::path::PathBuf;
use std::{fmt, io, iter};

use serde::Deserialize;
use url::Url;

use crate::api::{Code, TokenError};
use crate::flow::Diagnostics;
use crate::node::NodeError;
use crate::settings::{HashError, SettingsError, TlsError};
use crate::store::StoreError;
use crate::wording::on_one_line;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    /// The last word, after the faults have been listed one by one.
    #[error("{0}")]
    Listed(String),
    #[error("the output was closed")]
    ClosedPipe,
    #[error("cannot {what}: {source}")]
    Io { what: String, source: io::Error },
    #[error(
        "no node is running on the data folder {0}: start one with `millrace run`, name its folder with --data, \
         or reach another with --url and --token"
    )]
    NoNode(PathBuf),
    #[error("several nodes are running: choose one with --data {}", .0.join(" or --data "))]
    SeveralNodes(Vec<String>),
    #[error("the node on the data folder {0} has its API switched off: set apiServerEnabled to true")]
    ApiOff(PathBuf),
    #[error("the node's token is not known here: give it with --token or MILLRACE_TOKEN")]
    NoToken,
    #[error("{0}. Run the command as the node's user, or give --token")]
    Token(#[from] TokenError),
    #[error("no answer from {url}: {cause}. {advice}")]
    Unreachable { url: String, cause: String, advice: &'static str },
    #[error("{url} does not answer as the API of this version of Millrace does ({what}): check --url")]
    Foreign { url: String, what: String },
    #[error("{0}")]
    Refused(Refusal),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Hash(#[from] HashError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl Error {
    /// `what` completes "cannot ...".
    pub fn cannot(what: impl ToString) -> impl FnOnce(io::Error) -> Self {
        let what = what.to_string();
        |source| Self::Io { what, source }
    }

    pub fn unreachable(url: &Url, error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
        let advice = match url.scheme() {
            "https" => "Check that the node runs there, and that --ca names the authority behind its certificate",
            _ => "Check that the node runs there",
        };
        Self::Unreachable { url: url.to_string(), cause, advice }
    }
}

/// A problem that the API answered with.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    code: String,
    pub detail: String,
    pub faults: Option<Diagnostics>,
}

impl Refusal {
    pub fn code(&self) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.as_str() == self.code)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.code() {
            Some(Code::InvalidFlow) => return write!(f, "the flow is not valid on this node:\n{}", self.detail),
            Some(Code::Unauthorized) => ". Give it with --token or MILLRACE_TOKEN",
            Some(Code::WouldOrphan) => " with --discard",
            Some(Code::NoSuchFlow) => ": `millrace flows` lists them",
            Some(Code::NoSuchModule) => ": `millrace modules` lists them",
            Some(Code::NoSuchVersion) => ": `millrace flows versions` lists them",
            Some(Code::NoSuchLetter) => ": `millrace deadletters list` lists them",
            _ => "",
        };
        write!(f, "{}{advice}", on_one_line(&self.detail))
    }
}
