//! What the body of a request means, going by its Content-Type.

use actix_web::http::StatusCode;
use bytes::Bytes;
use url::form_urlencoded;

use super::Problem;
use crate::message::{Data, Format, Map, Value};

/// The payload, parsed and so known to be what its format says. A `forced` format overrides the header.
pub(super) fn read(content_type: &str, forced: Option<Format>, body: Bytes) -> Result<Data, Problem> {
    let declared = Format::of_content_type(content_type);
    let is_form = content_type.get(..FORM.len()).is_some_and(|kind| kind.eq_ignore_ascii_case(FORM));
    // `curl -d` calls everything a form, so that type says no more than a missing one.
    let unstated = is_form || content_type.is_empty();
    let format = forced.or(declared).unwrap_or(if unstated { Format::Json } else { Format::Bytes });

    if unstated && format == Format::Json && body.is_empty() {
        return Ok(Value::Null.into());
    }
    if format != Format::Bytes
        && let Some(charset) = foreign_charset(content_type)
        && !body.iter().all(|byte| matches!(byte, 1..=127))
    {
        let detail = format!("the charset {charset:?} is not read: send UTF-8, or set the source's format to bytes");
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported-charset", detail));
    }
    if is_form && forced.is_none() && is_shaped_like_a_form(&body) {
        return Ok(pairs(&body, |_| true).into());
    }
    let data = Data::raw(body, format);
    let Err(error) = data.value() else { return Ok(data) };
    let advice = if unstated && forced.is_none() { " (if the body is not JSON, send its Content-Type)" } else { "" };
    Err(Problem::new(StatusCode::BAD_REQUEST, "malformed-body", format!("{error}{advice}")))
}

const FORM: &str = "application/x-www-form-urlencoded";

/// The fields of a query or a form whose names `keep` takes. The values of a repeated name make a list.
pub(super) fn pairs(encoded: &[u8], keep: impl Fn(&str) -> bool) -> Map {
    let mut places = foldhash::HashMap::default();
    let mut fields: Vec<(_, Vec<Value>)> = Vec::new();
    for (name, value) in form_urlencoded::parse(encoded).filter(|(name, _)| keep(name)) {
        let place = *places.entry(name.clone()).or_insert(fields.len());
        if place == fields.len() {
            fields.push((name, Vec::new()));
        }
        fields[place].1.push(value.as_ref().into());
    }
    let one_or_all = |mut values: Vec<Value>| if values.len() == 1 { values.remove(0) } else { values.into() };
    fields.into_iter().map(|(name, values)| (name, one_or_all(values))).collect()
}

/// Begins with `name=`, which no JSON does.
fn is_shaped_like_a_form(body: &[u8]) -> bool {
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.%+*~[]".contains(byte);
    let name = body.iter().take_while(in_name).count();
    name > 0 && body[0] != b'[' && body.get(name) == Some(&b'=')
}

fn foreign_charset(content_type: &str) -> Option<&str> {
    let mut parameters = content_type.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?.1.trim().trim_matches('"');
    (!["utf-8", "utf8"].iter().any(|ours| charset.eq_ignore_ascii_case(ours))).then_some(charset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(content_type: &str, body: &'static [u8]) -> Result<String, String> {
        let data = read(content_type, None, Bytes::from_static(body)).map_err(|problem| problem.to_string())?;
        Ok(serde_json::to_string(data.value().unwrap()).unwrap())
    }

    #[test]
    fn what_curl_calls_a_form_is_json_unless_it_is_shaped_like_a_form() {
        assert_eq!(shown(FORM, br#"{"a":"x=1&y"}"#).unwrap(), r#"{"a":"x=1&y"}"#);
        assert_eq!(shown(FORM, b"lot=007&tag=a+b&tag=%C3%A4").unwrap(), r#"{"lot":"007","tag":["a b","ä"]}"#);
        assert!(shown(FORM, b"{a=1}").unwrap_err().contains("line 1 column 2"));
        assert!(shown(FORM, b"hello").unwrap_err().contains("send its Content-Type"));
    }

    #[test]
    fn another_charset_is_refused_unless_the_body_is_plain_ascii() {
        assert_eq!(shown("text/plain; charset=ISO-8859-1", b"20 C").unwrap(), r#""20 C""#);
        assert!(shown("text/plain; charset=ISO-8859-1", b"20 \xb0C").unwrap_err().contains("send UTF-8"));
        assert!(shown("text/plain; charset=utf-16le", b"2\x000\x00").unwrap_err().contains("send UTF-8"));
    }
}
