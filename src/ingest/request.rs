//! Turns a request into messages, and their outcome into a response.

use actix_web::body::BoxBody;
use actix_web::dev::Payload;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;

use super::body::{Body, BodyLimits};
use super::inlet::{Options, Refusal};
use super::server::unavailable;
use super::table::Entry;
use super::ticket::{Load, Ticket};
use super::{Problem, content, fields, guard};
use crate::message::{Data, Message, ModuleId, Reply, Value};
use crate::settings::{Limits, redact};

/// A body up to this size costs no more than its connection's buffers, so it needs no room of its
/// route, and is parsed on the spot.
const SMALL: usize = 32 << 10;

pub(super) async fn take(
    request: &HttpRequest,
    payload: &mut Payload,
    Entry { id, inlet, .. }: &Entry,
    options: &Options,
    limits: &Limits,
) -> Result<HttpResponse, Problem> {
    let (size, idle) = (limits.max_message_size, limits.http_idle_timeout);
    let mut body = Body::begin(request, payload, BodyLimits { size, setting: "limits.maxMessageSize", idle })?;
    let mut room = None;
    if body.exceeds(SMALL).await? {
        let granted = Box::pin(inlet.room_for(body.ceiling(), options.timeout)).await;
        room = Some(granted.map_err(|refusal| refused(refusal, id, None))?);
    }
    let body = body.finish().await?;
    let (bytes, data) = (body.len(), parse(request, options, body).await?);

    let message = Message::new(data, fields::of(request));
    let load = match message.data.value() {
        Ok(Value::List(items)) if options.split => Load::Items(message.clone(), items.clone()),
        _ => Load::One(message),
    };
    inlet.traffic.record(load.len(), bytes);
    if load.len() == 0 {
        return Ok(HttpResponse::new(StatusCode::OK));
    }
    let ticket = Ticket::new(load, options.reply, room);
    inlet.offer_within(&ticket, options.timeout).await.map_err(|refusal| refused(refusal, id, Some(&ticket)))?;
    match ticket.answer() {
        // A reply that the failure itself led to, through a `failed` port, is the flow's own word on it.
        (Some(reply), failure) if failure.is_none() || reply.message.failure.is_some() => respond(&reply),
        (_, Some(reason)) => Err(flow_failed(redact(&reason))),
        _ if options.reply => Ok(with_data(HttpResponse::new(StatusCode::OK), &ticket.load.message(0).data)),
        _ => Ok(HttpResponse::new(StatusCode::OK)),
    }
}

async fn parse(request: &HttpRequest, options: &Options, body: Bytes) -> Result<Data, Problem> {
    // Some clients put a Content-Type on every request, even one that is not meant to have a body.
    let bodiless = body.is_empty() && ![Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let (content_type, format) = (if bodiless { "" } else { guard::text(request, CONTENT_TYPE) }, options.format);
    if body.len() <= SMALL {
        return content::read(content_type, format, body);
    }
    let content_type = content_type.to_owned();
    let parsed = tokio::task::spawn_blocking(move || content::read(&content_type, format, body)).await;
    parsed.map_err(|_| unavailable("stopped", "the node is stopping"))?
}

/// Says how far the request got, since that decides whether sending it again makes duplicates.
pub(super) fn refused(refusal: Refusal, id: &ModuleId, ticket: Option<&Ticket>) -> Problem {
    let entered = ticket.filter(|ticket| ticket.entered());
    let fate = match entered.map(|ticket| (ticket.finished(), ticket.load.len())) {
        None => "Nothing was taken".into(),
        Some((_, 1)) => "The message entered the flow but is not known to be safe".into(),
        Some((finished, all)) => format!("Only {finished} of the {all} messages are known to be safe"),
    };
    match refusal {
        Refusal::Stopped => unavailable("stopped", format!("{id} is stopped. {fate}: send it again later")),
        Refusal::Late if entered.is_some_and(|ticket| ticket.awaits_reply) => {
            Problem::new(StatusCode::GATEWAY_TIMEOUT, "no-reply", format!("no reply came within the timeout of {id}"))
        }
        Refusal::Late => unavailable("busy", format!("the timeout of {id} has passed. {fate}: send it again")),
    }
}

fn respond(reply: &Reply) -> Result<HttpResponse, Problem> {
    let mut response = HttpResponse::build(StatusCode::from_u16(reply.status).map_err(flow_failed)?);
    for (name, value) in &reply.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    Ok(with_data(response.finish(), &reply.message.data))
}

fn with_data(mut response: HttpResponse, data: &Data) -> HttpResponse {
    if !response.headers().contains_key(CONTENT_TYPE) {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(data.format().content_type()));
    }
    response.set_body(BoxBody::new(data.bytes().clone()))
}

fn flow_failed(reason: impl ToString) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "flow-failed", reason)
}
