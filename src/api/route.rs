//! A route: a method and a path, joined to a handler whose types say what goes in and out.

use actix_web::dev::Payload;
use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::body::{Answer, Body, Content};
use super::tokens::Right;
use super::{Api, Code};
use crate::ingest::{Problem, read_body};

pub type Result<T> = std::result::Result<T, Problem>;

/// A request that has passed the guards: the parameters in its path, its query and its body.
pub struct Call<P = Nothing, Q = Nothing, B = ()> {
    pub api: Api,
    pub path: P,
    pub query: Q,
    pub body: B,
}

/// No parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

type Handler = dyn for<'a> Fn(&'a Api, &'a HttpRequest, &'a mut Payload) -> LocalBoxFuture<'a, Result<HttpResponse>>;

pub struct Route {
    pub method: Method,
    /// A segment in braces is a parameter.
    pub path: &'static str,
    pub summary: &'static str,
    pub needs: Right,
    pub types: Types,
    handler: Box<Handler>,
}

/// What the OpenAPI document says of a route.
pub struct Types {
    pub path: fn(&mut SchemaGenerator) -> Schema,
    pub query: fn(&mut SchemaGenerator) -> Schema,
    pub body: fn(&mut SchemaGenerator) -> Content,
    pub answer: fn(&mut SchemaGenerator) -> Content,
}

impl Route {
    /// A GET needs any token, and every other method one that may make changes.
    pub fn new<P, Q, B, A, F>(
        method: Method,
        path: &'static str,
        handler: fn(Call<P, Q, B>) -> F,
        summary: &'static str,
    ) -> Self
    where
        P: DeserializeOwned + JsonSchema + 'static,
        Q: DeserializeOwned + JsonSchema + 'static,
        B: Body + 'static,
        A: Answer + 'static,
        F: Future<Output = Result<A>> + 'static,
    {
        let handler: Box<Handler> = Box::new(move |api, request, payload| {
            let call = async move {
                let path = parameters(&in_path(path, request.path()), Code::BadPath)?;
                let query = parameters(request.query_string(), Code::BadQuery)?;
                let limits = &api.settings().limits;
                let body = B::parse(read_body(request, payload, B::limits(limits)).await?, limits)?;
                // A task of its own outlives the connection, and turns a panic into an answer.
                Ok(actix_rt::spawn(handler(Call { api: api.clone(), path, query, body })).await??.into_response())
            };
            call.boxed_local()
        });
        let needs = if method == Method::GET { Right::Read } else { Right::Change };
        let types = Types { path: P::json_schema, query: Q::json_schema, body: B::content, answer: A::content };
        Self { method, path, summary, needs, types, handler }
    }

    /// Needs no token.
    pub fn open(self) -> Self {
        Self { needs: Right::None, ..self }
    }

    pub fn fits(&self, path: &str) -> bool {
        let (expected, given) = (self.path.split('/'), path.split('/'));
        let fits =
            |(expected, given): (&str, &str)| expected == given || expected.starts_with('{') && !given.is_empty();
        expected.clone().count() == given.clone().count() && expected.zip(given).all(fits)
    }

    pub async fn answer(&self, api: &Api, request: &HttpRequest, payload: &mut Payload) -> Result<HttpResponse> {
        (self.handler)(api, request, payload).await
    }
}

/// The parameters in a path, written as a query so that one parser reads both.
fn in_path(pattern: &str, path: &str) -> String {
    let named = pattern.split('/').zip(path.split('/')).filter_map(|(expected, given)| {
        Some((expected.strip_prefix('{')?.strip_suffix('}')?, percent_decode_str(given).decode_utf8_lossy()))
    });
    form_urlencoded::Serializer::new(String::new()).extend_pairs(named).finish()
}

fn parameters<T: DeserializeOwned>(query: &str, fault: Code) -> Result<T> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| fault.because(error))
}
