//! A node as HTTP clients see it: the control API and the ingest endpoint.

use reqwest::Certificate;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::Value;

use super::certificates::crypto;
use super::{DEADLINE, Node, eventually, eventually_eq};

pub(super) fn client(authority: Option<&str>) -> Client {
    // Fails only when an earlier test has installed it.
    let _ = crypto().install_default();
    let roots = authority.map(|pem| Certificate::from_pem(pem.as_bytes()).unwrap());
    let builder = Client::builder().no_proxy().timeout(DEADLINE);
    // A connection per request, so that none is left over from a node that was killed.
    let builder = builder.pool_max_idle_per_host(0);
    builder.tls_certs_only(roots).build().unwrap()
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Response {
    #[track_caller]
    pub fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).expect("the node answers")
    }

    pub fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text()?;
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    /// The JSON body, once the status is known to be 2xx.
    #[track_caller]
    pub fn success(self) -> Value {
        assert!((200..300).contains(&self.status), "status {}: {}", self.status, self.text);
        self.json
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub received: u64,
    pub completed: u64,
    pub failed: u64,
    pub dropped: u64,
    pub dead_lettered: u64,
    pub queued: u64,
}

impl Counts {
    #[track_caller]
    fn of(module: &Value) -> Self {
        Self::deserialize(&module["counts"]).unwrap_or_else(|error| panic!("{error} in {module}"))
    }

    fn add_up(&self) -> bool {
        self.received == self.completed + self.failed + self.dropped + self.dead_lettered + self.queued
    }
}

impl Node {
    /// A client with no token and no proxy, for requests that the helpers below do not make.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A request to the ingest endpoint, to finish and give to [`Response::to`].
    pub fn ingest_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), self.url("http", path))
    }

    /// Posts JSON to the ingest endpoint.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Response {
        Response::to(self.ingest_request("POST", path).json(body))
    }

    #[track_caller]
    pub fn post_bytes(&self, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Response {
        Response::to(self.ingest_request("POST", path).header("content-type", content_type).body(body.into()))
    }

    /// A request to the API with the token, to finish and give to [`Response::to`].
    pub fn api_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), self.url("api", path)).bearer_auth(self.token())
    }

    /// Calls the API with no body.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str) -> Response {
        Response::to(self.api_request(method, path))
    }

    #[track_caller]
    pub fn api_json(&self, method: &str, path: &str, body: &Value) -> Response {
        Response::to(self.api_request(method, path).json(body))
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path).success()
    }

    /// Every item of a list, from all of its pages.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        let mut page = self.get(path);
        loop {
            items.append(page["items"].as_array_mut().unwrap_or_else(|| panic!("{path} is not a list")));
            if page["next"].is_null() {
                return items;
            }
            page = Response::to(self.api_request("GET", path).query(&[("cursor", &page["next"])])).success();
        }
    }

    /// Deploys a flow through the API. It runs once this returns.
    #[track_caller]
    pub fn deploy(&self, id: &str, text: &str) -> Value {
        self.try_deploy(id, text).success()
    }

    /// `id` may carry a query, as in `line?discard=true`.
    #[track_caller]
    pub fn try_deploy(&self, id: &str, text: &str) -> Response {
        let request = self.api_request("PUT", &format!("/api/flows/{id}"));
        Response::to(request.header("content-type", "application/yaml").body(text.to_owned()))
    }

    #[track_caller]
    pub fn flow(&self, id: &str) -> Value {
        self.get(&format!("/api/flows/{id}"))
    }

    #[track_caller]
    pub fn module(&self, flow: &str, key: &str) -> Value {
        self.get(&format!("/api/flows/{flow}/modules/{key}"))
    }

    #[track_caller]
    pub fn counts(&self, flow: &str, key: &str) -> Counts {
        Counts::of(&self.module(flow, key))
    }

    #[track_caller]
    pub fn dead_letters(&self, flow: &str) -> Vec<Value> {
        self.items(&format!("/api/flows/{flow}/deadletters"))
    }

    #[track_caller]
    pub fn wait_for_counts(&self, flow: &str, key: &str, hold: impl Fn(Counts) -> bool) -> Counts {
        eventually(&format!("the counts of {flow}.{key} are as expected"), || {
            let counts = self.counts(flow, key);
            if hold(counts) { Ok(counts) } else { Err(counts) }
        })
    }

    /// Waits until a module's status is `Ok`, `Warning` or `Error`, and returns the module.
    #[track_caller]
    pub fn wait_for_status(&self, flow: &str, key: &str, status: &str) -> Value {
        eventually(&format!("{flow}.{key} has the status {status}"), || {
            let module = self.module(flow, key);
            if module["status"] == status { Ok(module) } else { Err(module.to_string()) }
        })
    }

    /// Waits until a flow has exactly `count` dead letters.
    #[track_caller]
    pub fn wait_for_dead_letters(&self, flow: &str, count: usize) -> Vec<Value> {
        eventually_eq(&format!("the number of dead letters in {flow}"), count, || self.dead_letters(flow).len());
        self.dead_letters(flow)
    }

    /// Every message that a module received is accounted for. That holds at quiet moments, so this waits for one.
    #[track_caller]
    pub fn assert_counts_add_up(&self) {
        for flow in self.items("/api/flows") {
            let id = flow["id"].as_str().unwrap();
            eventually(&format!("the counts of every module of {id} add up"), || {
                let modules = self.items(&format!("/api/flows/{id}/modules"));
                let wrong = modules.iter().find(|module| !Counts::of(module).add_up());
                wrong.map_or(Ok(()), |module| Err((module["key"].clone(), Counts::of(module))))
            });
        }
    }
}
