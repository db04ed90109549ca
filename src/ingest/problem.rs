//! Refusals as RFC 9457 problems.

use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::{HttpResponse, ResponseError};
use serde_json::{Map, Value};

/// `code` is stable, for programs. `detail` is for people, and says what to do next.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: String,
    members: Vec<(&'static str, Value)>,
    headers: Vec<(HeaderName, HeaderValue)>,
    closes: bool,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        Self { status, code, detail: detail.to_string(), members: Vec::new(), headers: Vec::new(), closes: false }
    }

    /// Adds a member to the body.
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.members.push((name, value.into()));
        self
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Ends the connection after the response.
    pub fn closing(mut self) -> Self {
        self.closes = true;
        self
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        // With no `type`, the RFC asks for the status's own phrase as the title.
        let standard = [
            ("title", self.status.canonical_reason().into()),
            ("status", self.status.as_u16().into()),
            ("code", self.code.into()),
            ("detail", self.detail.as_str().into()),
        ];
        let members = standard.into_iter().chain(self.members.iter().cloned());
        let body: Map<_, _> = members.map(|(name, value)| (name.to_owned(), value)).collect();
        let mut response = HttpResponse::build(self.status);
        for header in &self.headers {
            response.append_header(header.clone());
        }
        if self.closes {
            response.force_close();
        }
        response.content_type("application/problem+json").body(format!("{}\n", Value::Object(body)))
    }
}
