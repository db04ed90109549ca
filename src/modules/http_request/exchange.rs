//! One attempt at a request: redirects, the deadline, the response, and the reason for a failure.
//!
//! A reason names the server but never the rest of the URL, where keys are often kept.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Method, Request, Response, StatusCode, Url};
use tokio::time::{Instant, timeout_at};

use super::client::root_cause;
use super::statuses::Statuses;
use crate::message::{Data, Format, Value};
use crate::module::{Failure, FailureKind};
use crate::settings::{Period, Size, redact};

const MOST_REDIRECTS: usize = 5;
/// A body that nobody needs is read only this far and this long, to quote it or to keep the connection.
const GLANCE_BYTES: usize = 16 << 10;
const GLANCE_TIME: Duration = Duration::from_millis(500);
const QUOTED_CHARACTERS: usize = 200;

pub(super) struct Exchange {
    response: Response,
    deadline: Instant,
    timeout: Period,
}

impl Exchange {
    /// Succeeds if the status says that the message is delivered.
    pub async fn begin(
        client: &Client,
        mut request: Request,
        timeout: Period,
        statuses: &Statuses,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + timeout.0;
        let mut redirects = 0;
        let response = loop {
            let copy = request.try_clone().expect("the body is in memory");
            let response = match timeout_at(deadline, client.execute(copy)).await {
                Ok(answered) => answered.map_err(|error| broken(request.url(), error))?,
                Err(_) => return Err(late(request.url(), timeout)),
            };
            match location(&response).filter(|next| may_follow(&request, response.status(), next)) {
                Some(next) if redirects < MOST_REDIRECTS => *request.url_mut() = next,
                _ => break response,
            }
            redirects += 1;
        };
        let failure = statuses.failure(response.status().as_u16(), response.headers());
        let exchange = Self { response, deadline, timeout };
        match failure {
            None => Ok(exchange),
            Some(kind) => {
                // A login in the URL has become this header, in a form that no other secret has.
                let login =
                    request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Basic "));
                Err(exchange.refusal(kind, login).await)
            }
        }
    }

    /// The body, in `format` or else that of its Content-Type, checked by parsing it.
    pub async fn data(mut self, format: Option<Format>, limit: Size) -> Result<Data, Failure> {
        let url = self.response.url().clone();
        let unusable =
            |why| Failure::permanent(format_args!("{} took the request, but its response {why}", server(&url)));
        let mut body = Vec::new();
        let is_whole = self.response.content_length().is_none_or(|length| length <= limit.0)
            && timeout_at(self.deadline, self.read(&mut body, limit.as_usize()))
                .await
                .map_err(|_| late(&url, self.timeout))?
                .map_err(|error| broken(&url, error))?;
        if !is_whole {
            return Err(unusable(format!("is larger than limits.maxMessageSize ({limit})")));
        }
        let format = format.unwrap_or_else(|| match self.response.headers().get(CONTENT_TYPE) {
            Some(stated) => stated.to_str().ok().and_then(Format::of_content_type).unwrap_or(Format::Bytes),
            None => Format::Json,
        });
        if body.is_empty() && format == Format::Json {
            return Ok(Value::Null.into());
        }
        let data = Data::raw(body, format);
        data.value().map_err(|error| unusable(format!("cannot be read ({error}): check responseFormat")))?;
        Ok(data)
    }

    /// As much of the body as is quickly had. Whatever goes wrong here changes nothing.
    pub async fn glance(mut self) -> Vec<u8> {
        let mut body = Vec::new();
        let until = self.deadline.min(Instant::now() + GLANCE_TIME);
        let _ = timeout_at(until, self.read(&mut body, GLANCE_BYTES)).await;
        body
    }

    /// False if the body goes on past `limit`.
    async fn read(&mut self, body: &mut Vec<u8>, limit: usize) -> reqwest::Result<bool> {
        while body.len() <= limit {
            let Some(chunk) = self.response.chunk().await? else { return Ok(true) };
            body.extend_from_slice(&chunk);
        }
        Ok(false)
    }

    async fn refusal(self, kind: FailureKind, login: Option<&str>) -> Failure {
        let (url, status, moved) = (self.response.url().clone(), self.response.status(), location(&self.response));
        let mut reason = format!("{} answered {status}", server(&url));
        if let Some(moved) = moved.filter(|_| status.is_redirection()) {
            let place = server(&moved);
            reason += &format!(", a redirect to a page of {place} that is not followed: set url to the final address");
        } else if let Some(quote) = quote(&self.glance().await, &url, login) {
            reason += &format!(": {quote}");
        }
        Failure { kind, reason: redact(&reason).into() }
    }
}

fn location(response: &Response) -> Option<Url> {
    response.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok()
}

/// Only a redirect that repeats the request as it was, to the same server. Any other would turn a
/// POST into a GET whose 200 looks like delivery, or hand the headers to a stranger.
fn may_follow(request: &Request, status: StatusCode, next: &Url) -> bool {
    let only_reads = [Method::GET, Method::HEAD].contains(request.method());
    let keeps_method = matches!(status.as_u16(), 307 | 308) || (only_reads && matches!(status.as_u16(), 301..=303));
    let url = request.url();
    let is_upgrade = next.scheme() == "https" && next.host() == url.host() && url.port().or(next.port()).is_none();
    keeps_method && (next.origin() == url.origin() || is_upgrade)
}

fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn late(url: &Url, timeout: Period) -> Failure {
    Failure::transient(redact(&format!("{} did not answer within {timeout}", server(url))))
}

pub(super) fn unsendable(error: reqwest::Error) -> Failure {
    Failure::permanent(format_args!("the request cannot be made: {}", root_cause(error)))
}

fn broken(url: &Url, error: reqwest::Error) -> Failure {
    if error.is_builder() {
        return unsendable(error);
    }
    let what = if error.is_connect() { "cannot connect to" } else { "lost the connection to" };
    let way = if error.proxy_url().is_some() { " through the proxy" } else { "" };
    let cause = if error.is_timeout() { "timed out".into() } else { root_cause(error) };
    Failure::unreachable(redact(&format!("{what} {}{way}: {cause}", server(url))))
}

/// The start of an answer, on one line. Servers often repeat the URL in it.
fn quote(body: &[u8], url: &Url, login: Option<&str>) -> Option<String> {
    /// A shorter piece of the URL is no key, and hiding it would garble the answer.
    const KEY_LIKE: usize = 8;
    // Before the cut, which could leave half of a secret unrecognised.
    let mut text = redact(&String::from_utf8_lossy(body)).into_owned();
    let values = url.query_pairs().map(|(_, value)| value).chain([url.path()].into_iter().chain(login).map(Into::into));
    for private in url.query().map(Into::into).into_iter().chain(values.filter(|it| it.len() >= KEY_LIKE)) {
        if !private.is_empty() {
            text = text.replace(&*private, "…");
        }
    }
    let words = text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty());
    let line: String = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(QUOTED_CHARACTERS).collect();
    (!line.is_empty()).then_some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_followed_only_with_the_same_method_to_the_same_server() {
        let follows = |method, status, from: &str, to: &str| {
            let request = Request::new(method, from.parse().unwrap());
            may_follow(&request, StatusCode::from_u16(status).unwrap(), &to.parse().unwrap())
        };
        assert!(follows(Method::POST, 308, "http://a.example/x", "https://a.example/y"));
        assert!(follows(Method::GET, 302, "http://a.example/x", "http://a.example/y"));
        assert!(!follows(Method::POST, 302, "http://a.example/x", "http://a.example/y"));
        assert!(!follows(Method::POST, 307, "https://a.example/x", "http://a.example/x"));
        assert!(!follows(Method::GET, 307, "http://a.example/x", "http://a.example:81/x"));
        assert!(!follows(Method::GET, 307, "http://a.example/x", "https://b.example/x"));
    }
}
