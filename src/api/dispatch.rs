//! Takes each request past the guards to its route. It is the API's only service: actix routes nothing.

use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, ResponseError};

use super::route::Route;
use super::tokens::Right;
use super::{Api, Code};
use crate::ingest::{self, Problem};
use crate::settings::Listener;

pub struct Dispatcher {
    pub api: Api,
    pub terms: Listener,
    pub routes: Vec<Route>,
}

impl Dispatcher {
    pub async fn serve(&self, request: ServiceRequest) -> ServiceResponse {
        let (request, mut payload) = request.into_parts();
        let (answer, page) = match ingest::check_origin(&request, &self.terms, self.api.settings()) {
            Err(foreign) => (Err(foreign), None),
            Ok(page) => match page.as_ref().and_then(|_| ingest::preflight(&request)) {
                Some(consent) => (Ok(consent), page),
                None => (self.route(&request, &mut payload).await, page),
            },
        };
        let mut response = ingest::close_if_unread(answer.unwrap_or_else(|problem| problem.error_response()), payload);
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if let Some(origin) = page {
            ingest::allow_origin(&mut response, origin);
        }
        ServiceResponse::new(request, response)
    }

    async fn route(&self, request: &HttpRequest, payload: &mut Payload) -> Result<HttpResponse, Problem> {
        ingest::within_connection_limit(request)?;
        let found = self.find(request);
        // A stranger learns nothing about the paths.
        self.admit(request, found.as_ref().map_or(Right::Read, |route| route.needs))?;
        found?.answer(&self.api, request, payload).await
    }

    fn find(&self, request: &HttpRequest) -> Result<&Route, Problem> {
        let path = request.path();
        let fitting = self.routes.iter().filter(|route| route.fits(path));
        // `deadletters/restore` is not the dead letter whose id is "restore".
        let closest = fitting.min_by_key(|route| route.path.matches('{').count()).ok_or_else(|| {
            Code::NoRoute.because(format!("there is nothing at {path}: /api/openapi.json lists the routes"))
        })?;
        let here = || self.routes.iter().filter(|route| route.path == closest.path);
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        here().find(|route| route.method == method).ok_or_else(|| {
            let allowed = here().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
            Code::MethodNotAllowed
                .because(format!("{path} takes {allowed}"))
                .with_header(header::ALLOW, allowed.try_into().expect("method names are ASCII"))
        })
    }

    fn admit(&self, request: &HttpRequest, needs: Right) -> Result<(), Problem> {
        let offered = ingest::bearer_token(request);
        let detail = match offered.map(|token| self.api.0.tokens.grant(token)) {
            granted if granted.unwrap_or(Right::None) >= needs => return Ok(()),
            Some(Right::Read) => return Err(Code::ReadOnly.because("this token is read-only: use one that is not")),
            Some(_) => "the token is not this node's: use its apiToken, or api-token in its data folder",
            None => "send Authorization: Bearer TOKEN, with the node's apiToken, or api-token in its data folder",
        };
        let challenge = HeaderValue::from_static("Bearer");
        Err(Code::Unauthorized.because(detail).with_header(header::WWW_AUTHENTICATE, challenge))
    }
}
