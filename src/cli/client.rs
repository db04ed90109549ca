//! Calls the API, and prints its answers for people or for scripts.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::error::Refusal;
use super::{Error, Result, output};
use crate::api::LARGEST_PAGE;
use crate::runtime::Page;
use crate::settings::Secret;

/// Only reads have a deadline. A change may wait for a module to start, or for millions of deletes.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Client {
    pub http: reqwest::Client,
    pub url: Url,
    pub token: Secret,
    pub json: bool,
}

impl Client {
    /// `path` follows `/api/`. The names in it are of an alphabet that needs no escaping.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        // A reverse proxy may serve the API below a path.
        url.set_path(&format!("{}/api/{path}", self.url.path().trim_end_matches('/')));
        self.http.request(method, url).bearer_auth(self.token.expose())
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path).timeout(READ_TIMEOUT)
    }

    /// The response, if it is a success.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.broken(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.broken(&error))?;
        Err(serde_json::from_slice::<Refusal>(&body).map_or_else(|_| self.foreign(status), Error::Refused))
    }

    /// The body of the answer, or null if it has none.
    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.broken(&error))?;
        let mut reader = serde_json::Deserializer::from_slice(if body.is_empty() { b"null" } else { &body });
        // A message may nest as deeply as the node's own limit, and the answer adds to that.
        reader.disable_recursion_limit();
        T::deserialize(&mut reader).map_err(|error| self.foreign(error))
    }

    /// A whole list, as one page.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Page<T>> {
        let mut all = Page { items: Vec::new(), total: 0, next: None };
        loop {
            let request = self.get(path).query(&[("limit", LARGEST_PAGE)]).query(&[("cursor", &all.next)]);
            let Page { mut items, total, next } = self.call(request).await?;
            all.items.append(&mut items);
            (all.total, all.next) = (total, next);
            if all.next.is_none() {
                return Ok(all);
            }
        }
    }

    /// Prints the answer as it came under `--json`, and otherwise what `describe` makes of it.
    pub async fn show<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        describe: impl FnOnce(T) -> String,
    ) -> Result {
        self.print(&self.call(request).await?, describe)
    }

    /// [`Self::show`] for every item of a list.
    pub async fn show_list<T: DeserializeOwned>(&self, path: &str, describe: impl FnOnce(&[T]) -> String) -> Result {
        let page = serde_json::json!(self.list::<Value>(path).await?);
        self.print(&page, |page: Page<T>| describe(&page.items))
    }

    pub fn print<T: DeserializeOwned>(&self, answer: &Value, describe: impl FnOnce(T) -> String) -> Result {
        if self.json { output::print_json(answer) } else { output::print(describe(self.read(answer)?)) }
    }

    pub fn read<T: DeserializeOwned>(&self, answer: &Value) -> Result<T> {
        T::deserialize(answer).map_err(|error| self.foreign(error))
    }

    pub fn broken(&self, error: &reqwest::Error) -> Error {
        Error::unreachable(&self.url, error)
    }

    fn foreign(&self, what: impl ToString) -> Error {
        Error::Foreign { url: self.url.to_string(), what: what.to_string() }
    }
}

/// The answer to a restore, a delete or an import.
#[derive(Deserialize)]
pub struct Tally {
    #[serde(alias = "restored", alias = "deleted", alias = "imported")]
    pub count: u64,
}
