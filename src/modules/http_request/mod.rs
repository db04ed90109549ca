//! `http-request`: sends messages to an HTTP server.
//!
//! A message that the server has taken is never failed or sent again on account of the response's
//! body, unless `target` asks for that body.

mod client;
mod exchange;
mod statuses;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use self::exchange::Exchange;
use self::statuses::Statuses;
use crate::expr::{FieldPath, Header, SecretTemplate, Template, Url};
use crate::ingest::{HeaderKey, Method};
use crate::message::{Delivery, Format, Message, ModuleId};
use crate::module::{Action, Context, Example, Failure, Instance, Kind, Module, Output, Port, SettingFault, Verdict};
use crate::settings::{ClientTls, Period, Size};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Sends each message's `data` to an HTTP server, with an `Idempotency-Key` that stays the same
/// when the message is sent again.
///
/// It obeys `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpRequest {
    /// Where to send it. A value put into the URL is percent-encoded, and `user:password@` becomes
    /// Basic authentication.
    url: SecretTemplate<Url>,
    /// GET and HEAD send no body.
    #[serde(default = "post")]
    #[schemars(extend("default" = "POST"))]
    method: Method,
    /// Headers to add. Content-Type follows from `data` unless it is set here.
    #[serde(default)]
    headers: BTreeMap<HeaderKey, SecretTemplate<Header>>,
    /// How long one attempt may take, from connecting to the end of the response.
    #[serde(default = "default_timeout")]
    timeout: Period,
    /// The field that gets the body of the response, such as `data.order`, or `data` to replace the
    /// payload. Without it the message goes on unchanged.
    target: Option<FieldPath>,
    /// How to read the response for `target`, whatever its Content-Type says.
    response_format: Option<Format>,
    /// Statuses that mean something else at this server, such as `success: [409]`.
    #[serde(default)]
    statuses: Statuses,
    /// Whom to trust in place of the system's authorities, and a client certificate.
    tls: Option<ClientTls>,
}

fn post() -> Method {
    Method::Post
}

fn default_timeout() -> Period {
    Period(Duration::from_secs(30))
}

impl Module for HttpRequest {
    const TYPE: &'static str = "http-request";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "url: \"https://example.com/devices/{{ data.device }}\"\nstatuses:\n  success: [409]",
        input: r#"{"device": "press 4", "temp_c": 21}"#,
        output: "That JSON is posted to https://example.com/devices/press%204, and then goes on",
    };

    fn check(&self) -> Vec<SettingFault> {
        let mut faults = Vec::new();
        if self.timeout.0.is_zero() {
            faults
                .push(SettingFault::new(&["timeout"], "every request would time out: give it some time, such as 30s"));
        }
        if self.response_format.is_some() && self.target.is_none() {
            faults.push(SettingFault::new(&["responseFormat"], "the response is not read: set target too"));
        }
        if let Some(status) = self.statuses.contradiction() {
            faults.push(SettingFault::new(&["statuses"], format_args!("{status} is in two lists: keep it in one")));
        }
        faults
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let headers = self.headers.iter().map(|(name, value)| {
            let name = name.as_str().parse().map_err(Failure::permanent)?;
            Ok((name, value.bind(&cx.access)?))
        });
        Ok(Instance::Action(Box::new(Sender {
            id: cx.id.clone(),
            client: client::client(self.tls.as_ref(), self.timeout.0, &cx.access)?,
            url: self.url.bind(&cx.access)?,
            method: self.method.as_str().parse().map_err(Failure::permanent)?,
            headers: headers.collect::<Result<_, Failure>>()?,
            timeout: self.timeout,
            target: self
                .target
                .clone()
                .map(|path| if path.to_string() == "data" { Target::Data } else { Target::Field(path) }),
            response_format: self.response_format,
            statuses: self.statuses.clone(),
            largest_response: cx.node.settings.limits.max_message_size,
        })))
    }
}

struct Sender {
    id: ModuleId,
    client: Client,
    url: Template<Url>,
    method: reqwest::Method,
    headers: Vec<(HeaderName, Template<Header>)>,
    timeout: Period,
    target: Option<Target>,
    response_format: Option<Format>,
    statuses: Statuses,
    largest_response: Size,
}

enum Target {
    /// The response becomes the payload byte for byte.
    Data,
    Field(FieldPath),
}

impl Action for Sender {
    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        // The default pipeline hands over one message at a time.
        Box::pin(async { vec![self.send(&batch[0].message).await] })
    }
}

impl Sender {
    async fn send(&self, message: &Message) -> Verdict {
        let exchange = Exchange::begin(&self.client, self.request(message)?, self.timeout, &self.statuses).await?;
        let Some(target) = &self.target else {
            exchange.glance().await;
            return Ok(Output::Pass(Port::MAIN));
        };
        let (response, mut answered) =
            (exchange.data(self.response_format, self.largest_response).await?, message.clone());
        match target {
            Target::Data => answered.data = response,
            Target::Field(path) => path.set(&mut answered, response.value()?.clone())?,
        }
        Ok(Output::One(Port::MAIN, answered))
    }

    fn request(&self, message: &Message) -> Result<Request, Failure> {
        let url = self.url.render(message)?;
        let mut request = self.client.request(self.method.clone(), &*url);
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 2);
        if ![reqwest::Method::GET, reqwest::Method::HEAD].contains(&self.method) {
            request = request.body(message.data.bytes().clone());
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(message.data.format().content_type()));
        }
        let key = message.idempotency_key(&self.id).to_string();
        headers.insert(IDEMPOTENCY_KEY, key.try_into().map_err(Failure::permanent)?);
        for (name, value) in &self.headers {
            let value = value.render(message)?;
            headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).map_err(Failure::permanent)?);
        }
        request.headers(headers).build().map_err(exchange::unsendable)
    }
}
