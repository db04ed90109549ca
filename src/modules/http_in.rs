//! `http-in`: takes requests on the HTTP endpoint.

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ingest::{Accepts, Arrivals, Method, Options, PathPattern, Route};
use crate::message::{Delivery, Format};
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Profile, SettingFault, Source};
use crate::settings::{Period, Secret, Unresolved};

/// Takes requests on the node's HTTP endpoint, and answers 200 once the message is safe.
///
/// `meta` has `method`, `path`, `query` and `headers`, less any credentials.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpIn {
    /// The path, in which `+` stands for one level and a final `#` for any number of them. Where
    /// several sources match a request, the most specific takes it.
    path: PathPattern,
    /// The methods to take. The default is POST alone.
    #[serde(default = "post")]
    #[schemars(length(min = 1), extend("default" = ["POST"]))]
    methods: Vec<Method>,
    /// How to read the body, whatever its Content-Type says.
    format: Option<Format>,
    /// Makes a message of each item of a JSON array, line of NDJSON or row of CSV. The 200 comes
    /// when all of them are safe.
    #[serde(default)]
    split: bool,
    /// A secret that each request must send as `Authorization: Bearer TOKEN`.
    token: Option<Unresolved>,
    /// Keeps the caller waiting for a `reply` module's answer. A failure then goes back to the
    /// caller instead of becoming a dead letter.
    #[serde(default)]
    reply: bool,
    /// How long a request may wait for the flow before it gets 503, or 504 if no reply came.
    #[serde(default = "default_timeout")]
    timeout: Period,
}

fn post() -> Vec<Method> {
    vec![Method::Post]
}

fn default_timeout() -> Period {
    Period(Options::DEFAULT_TIMEOUT)
}

impl Module for HttpIn {
    const TYPE: &'static str = "http-in";
    const KIND: Kind = Kind::Source;
    const EXAMPLE: Example = Example {
        settings: "path: /readings/+\nsplit: true",
        input: r#"curl -d '[{"temp_c": 21}, {"temp_c": 22}]' localhost:9090/readings/press4"#,
        output: "Two messages, whose meta.path is /readings/press4",
    };

    fn profile(&self) -> Profile {
        let route = Route { path: self.path.clone(), accepts: Accepts::Methods(self.methods.clone()) };
        Profile { route: Some(route), keeps_messages: self.reply, awaits_reply: self.reply, ..Profile::of(Self::KIND) }
    }

    fn check(&self) -> Vec<SettingFault> {
        let is_one_piece = matches!(self.format, Some(Format::Text | Format::Bytes));
        let faults = [
            (self.methods.is_empty(), "methods", "no request could match: list a method, such as POST"),
            (self.timeout.0.is_zero(), "timeout", "every request would time out: give it some time, such as 30s"),
            (self.split && self.reply, "split", "a request has one answer, so it cannot be split: drop split or reply"),
            (self.split && is_one_piece, "split", "only json, ndjson and csv have items: change format, or drop split"),
        ];
        faults.into_iter().filter(|fault| fault.0).map(|(_, key, reason)| SettingFault::new(&[key], reason)).collect()
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let token = resolve_token(self.token.as_ref(), cx)?;
        attach(
            cx,
            Options { token, format: self.format, split: self.split, reply: self.reply, timeout: self.timeout.0 },
        )
    }
}

pub(super) fn resolve_token(token: Option<&Unresolved>, cx: &Context) -> Result<Option<Secret>, Failure> {
    let token = token.map(|token| cx.access.resolve(token)).transpose().map_err(Failure::permanent)?;
    if token.as_ref().is_some_and(|token| token.expose().trim().is_empty()) {
        return Err(Failure::permanent("token is empty: give it a value, or remove it to take requests without one"));
    }
    Ok(token)
}

pub(super) fn attach(cx: &Context, options: Options) -> Result<Instance, Failure> {
    let arrivals = cx.node.ingest.attach(&cx.id, options).map_err(Failure::permanent)?;
    Ok(Instance::Source(Box::new(arrivals)))
}

impl Source for Arrivals {
    fn next(&mut self) -> LocalBoxFuture<'_, Result<Vec<Delivery>, Failure>> {
        Box::pin(async { Ok(self.take().await) })
    }
}
