//! What `meta` says of a request. It is stored and shown, so it never holds a credential.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderName};
use percent_encoding::percent_decode_str;

use super::content;
use crate::message::{Map, Value};

/// A name that ends in one of these, whatever its case and punctuation, is taken for a credential.
const CREDENTIALS: &str = "auth authorization cookie token jwt secret password passwd credential credentials \
    apikey appkey applicationkey accesskey authkey secretkey privatekey subscriptionkey functionskey saskey licensekey";

/// The fields of a connection's last request, which the next one nearly always shares.
#[derive(Default)]
pub(super) struct LastFields(RefCell<Option<Seen>>);

struct Seen {
    method: actix_web::http::Method,
    path: Box<str>,
    query: Box<str>,
    headers: Vec<(HeaderName, Box<[u8]>)>,
    fields: Arc<Map>,
}

pub(super) fn of(request: &HttpRequest) -> Arc<Map> {
    let headers = request.headers();
    // With a repeated name, the comparison below could not tell two requests apart.
    let Some(last) = request.conn_data::<LastFields>().filter(|_| headers.len() == headers.len_keys()) else {
        return describe(request);
    };
    let mut last = last.0.borrow_mut();
    if let Some(seen) = last.as_ref().filter(|seen| seen.is(request)) {
        return seen.fields.clone();
    }
    let seen = last.insert(Seen {
        method: request.method().clone(),
        path: request.uri().path().into(),
        query: request.query_string().into(),
        headers: message_headers(request).map(|(name, value)| (name.clone(), value.into())).collect(),
        fields: describe(request),
    });
    seen.fields.clone()
}

impl Seen {
    fn is(&self, request: &HttpRequest) -> bool {
        let known =
            |name: &HeaderName, value: &[u8]| self.headers.iter().any(|seen| seen.0 == name && *seen.1 == *value);
        let matching = || message_headers(request).try_fold(0, |n, (name, value)| known(name, value).then_some(n + 1));
        self.method == request.method()
            && *self.path == *request.uri().path()
            && *self.query == *request.query_string()
            && matching() == Some(self.headers.len())
    }
}

/// Leaves out the headers that concern only the connection and its framing.
fn message_headers(request: &HttpRequest) -> impl Iterator<Item = (&HeaderName, &[u8])> {
    use header::{CONNECTION, CONTENT_LENGTH, EXPECT, SEC_WEBSOCKET_KEY, TRANSFER_ENCODING, UPGRADE};
    static FRAMING: [HeaderName; 6] =
        [CONTENT_LENGTH, CONNECTION, EXPECT, TRANSFER_ENCODING, UPGRADE, SEC_WEBSOCKET_KEY];
    request.headers().iter().filter(|(name, _)| !FRAMING.contains(name)).map(|(name, value)| (name, value.as_bytes()))
}

fn describe(request: &HttpRequest) -> Arc<Map> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in message_headers(request).filter(|(name, _)| !is_credential(name.as_str())) {
        headers.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value));
    }
    // An encoded slash stays encoded, so that the path has the levels that the route matched.
    let level = |level| percent_decode_str(level).decode_utf8_lossy().replace('/', "%2F");
    let fields: [(_, Value); 4] = [
        ("method", request.method().as_str().into()),
        ("path", request.uri().path().split('/').map(level).collect::<Vec<_>>().join("/").into()),
        ("query", content::pairs(request.query_string().as_bytes(), |name| !is_credential(name)).into()),
        ("headers", headers.into_iter().map(|(name, values)| (name, values.join(", "))).collect::<Map>().into()),
    ];
    Arc::new(Map::from_iter(fields))
}

fn is_credential(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()).collect();
    CREDENTIALS.split(' ').any(|ending| letters.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_their_names() {
        for name in ["authorization", "proxy-authorization", "cookie", "x-api-key", "apiKey", "access_token"] {
            assert!(is_credential(name), "{name}");
        }
        for name in ["idempotency-key", "author", "key", "x-device"] {
            assert!(!is_credential(name), "{name}");
        }
    }
}
