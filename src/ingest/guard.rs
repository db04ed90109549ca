//! Who may send a request: web pages, users and the holders of a token.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse};
use base64::prelude::{BASE64_STANDARD, Engine};
use url::form_urlencoded;

use super::Problem;
use crate::settings::{Listener, Secret, Settings, Users, origin_allowed};

/// The `Host` that a connection has used and that was found good, since the check parses it.
#[derive(Default)]
pub(super) struct KnownHost(RefCell<Option<String>>);

/// Refuses a request from a foreign web page. Gives the `Origin` of any other page, for [`allow_origin`].
pub fn check_origin(
    request: &HttpRequest,
    terms: &Listener,
    settings: &Settings,
) -> Result<Option<HeaderValue>, Problem> {
    let (host, known) = (text(request, header::HOST), request.conn_data::<KnownHost>());
    if !host.is_empty() && known.is_none_or(|known| known.0.borrow().as_deref() != Some(host)) {
        if !terms.answers_to(host, settings) {
            let detail = format!("the node is not known as {host}: add http://{host} to security.allowedOrigins");
            return Err(Problem::new(StatusCode::FORBIDDEN, "foreign-host", detail));
        }
        known.inspect(|known| *known.0.borrow_mut() = Some(host.into()));
    }
    let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(None) };
    let page = String::from_utf8_lossy(origin.as_bytes());
    if origin_allowed(&page, host, settings) {
        return Ok(Some(origin.clone()));
    }
    let detail = format!("pages from {page} may not use this node: add it to security.allowedOrigins");
    Err(Problem::new(StatusCode::FORBIDDEN, "foreign-origin", detail))
}

/// The answer to a browser that asks, for a page that passed [`check_origin`], whether it may send a request.
pub fn preflight(request: &HttpRequest) -> Option<HttpResponse> {
    let asked = |name| request.headers().get(name).cloned();
    let method = asked(header::ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS)?;
    let mut response = HttpResponse::NoContent();
    response.insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, method));
    response.insert_header((header::ACCESS_CONTROL_MAX_AGE, "600"));
    if let Some(headers) = asked(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, headers));
    }
    Some(response.finish())
}

/// Lets the page read the response.
pub fn allow_origin<B>(response: &mut HttpResponse<B>, origin: HeaderValue) {
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().append(header::VARY, HeaderValue::from_static("origin"));
}

/// The token in `Authorization: Bearer TOKEN`.
pub fn bearer_token(request: &HttpRequest) -> Option<&str> {
    credentials(request, "Bearer")
}

/// A header's value, or nothing if it is missing or not ASCII.
pub(super) fn text(request: &HttpRequest, name: HeaderName) -> &str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn credentials<'a>(request: &'a HttpRequest, scheme: &str) -> Option<&'a str> {
    let (offered, credentials) = text(request, header::AUTHORIZATION).split_once(' ')?;
    offered.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

/// What a client has shown. A WebSocket keeps it, to be checked against each version of its source.
pub(super) struct Pass<'a> {
    pub token: Option<Cow<'a, str>>,
    /// Whether it may use a route that has no token.
    pub is_admitted: bool,
}

/// The terms of the HTTP endpoint.
pub(super) struct Guard {
    pub settings: Arc<Settings>,
    pub terms: Listener,
    pub users: Users,
}

impl Guard {
    pub async fn pass<'a>(&self, request: &'a HttpRequest, is_socket: bool) -> Pass<'a> {
        // A browser cannot put a header on a WebSocket, so RFC 6750's query parameter serves there.
        let in_query = || {
            let mut query = form_urlencoded::parse(request.query_string().as_bytes());
            query.find(|(name, _)| name == "access_token").map(|(_, token)| token)
        };
        let token = bearer_token(request).map(Cow::from).or_else(|| is_socket.then(in_query)?);
        Pass { token, is_admitted: !self.terms.needs_password || Box::pin(self.is_user(request)).await }
    }

    async fn is_user(&self, request: &HttpRequest) -> bool {
        let Some(pair) = credentials(request, "Basic").and_then(|it| BASE64_STANDARD.decode(it).ok()) else {
            return false;
        };
        let Some(colon) = pair.iter().position(|byte| *byte == b':') else { return false };
        self.users.verify(&String::from_utf8_lossy(&pair[..colon]), &pair[colon + 1..]).await
    }
}

impl Pass<'_> {
    /// A route's token stands in for a password, because a request has only one `Authorization`.
    pub fn opens(&self, token: Option<&Secret>) -> Result<(), Problem> {
        let (challenge, detail) = match token {
            Some(token) if self.token.as_ref().is_some_and(|shown| token.matches(shown.as_ref())) => return Ok(()),
            None if self.is_admitted => return Ok(()),
            Some(_) => ("Bearer", "send this path's token as Authorization: Bearer TOKEN"),
            None => (r#"Basic realm="millrace", charset="UTF-8""#, "send a user's name and password"),
        };
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
        Err(problem.with_header(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge)))
    }

    pub fn into_owned(self) -> Pass<'static> {
        Pass { token: self.token.map(|token| token.into_owned().into()), is_admitted: self.is_admitted }
    }
}
