//! Takes each request to its route. It is the endpoint's only service: actix routes nothing.

use std::collections::BTreeSet;

use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, ResponseError};

use super::guard::{self, Guard};
use super::request::{self, refused};
use super::{Accepts, Ingest, Problem, close_if_unread, socket, within_connection_limit};

pub(super) struct Dispatcher {
    pub ingest: Ingest,
    pub guard: Guard,
}

impl Dispatcher {
    pub async fn serve(&self, request: ServiceRequest) -> ServiceResponse {
        let (request, mut payload) = request.into_parts();
        let (answer, page) = match guard::check_origin(&request, &self.guard.terms, &self.guard.settings) {
            Err(foreign) => (Err(foreign), None),
            Ok(page) => match page.as_ref().and_then(|_| guard::preflight(&request)) {
                Some(consent) => (Ok(close_if_unread(consent, payload.take())), page),
                None => (self.route(&request, &mut payload).await, page),
            },
        };
        let mut response = answer.unwrap_or_else(|problem| close_if_unread(problem.error_response(), payload));
        if let Some(origin) = page {
            guard::allow_origin(&mut response, origin);
        }
        ServiceResponse::new(request, response)
    }

    async fn route(&self, request: &HttpRequest, payload: &mut Payload) -> Result<HttpResponse, Problem> {
        within_connection_limit(request)?;
        let is_socket = guard::text(request, header::UPGRADE).eq_ignore_ascii_case("websocket");
        let found = self.ingest.0.table.read().find(request.uri().path(), |accepts| match accepts {
            Accepts::Methods(methods) => !is_socket && methods.iter().any(|it| it.as_str() == request.method()),
            Accepts::WebSocket => is_socket,
        });
        let pass = self.guard.pass(request, is_socket).await;
        let Some(entry) = found else {
            // A stranger learns nothing more about the paths.
            pass.opens(None)?;
            return Err(self.no_route(request));
        };
        let options = entry.inlet.options().await.map_err(|refusal| refused(refusal, &entry.id, None))?;
        pass.opens(options.token.as_ref())?;
        let limits = &self.guard.settings.limits;
        if is_socket {
            socket::accept(request, payload.take(), entry.inlet.clone(), pass.into_owned(), limits)
        } else {
            request::take(request, payload, &entry, &options, limits).await
        }
    }

    fn no_route(&self, request: &HttpRequest) -> Problem {
        let (path, mut allowed, mut has_socket) = (request.uri().path(), BTreeSet::new(), false);
        self.ingest.0.table.read().find(path, |accepts| {
            match accepts {
                Accepts::Methods(methods) => allowed.extend(methods.iter().copied()),
                Accepts::WebSocket => has_socket = true,
            }
            false
        });
        let allowed = allowed.iter().map(|method| method.as_str()).collect::<Vec<_>>().join(", ");
        if !allowed.is_empty() {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", format!("{path} takes {allowed}"))
                .with_header(header::ALLOW, allowed.try_into().expect("method names are ASCII"))
        } else if has_socket {
            Problem::new(StatusCode::UPGRADE_REQUIRED, "websocket-only", format!("{path} takes only WebSockets"))
                .with_header(header::UPGRADE, HeaderValue::from_static("websocket"))
        } else {
            Problem::new(StatusCode::NOT_FOUND, "no-route", format!("no deployed flow listens on {path}"))
        }
    }
}
