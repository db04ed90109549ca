//! The kinds of body that requests and answers have.

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Code;
use super::route::Result;
use crate::flow;
use crate::ingest::BodyLimits;
use crate::message::Format;
use crate::settings::{Limits, Size};

/// A body's media types, each with its schema. Empty where there is no body.
pub type Content = Vec<(&'static str, Schema)>;

/// A message can take several times its size once it is written as JSON text and as Base64.
pub fn largest_body(limits: &Limits) -> Size {
    Size(8 * limits.max_message_size.0 + (2 << 20))
}

/// The body of a request. Its `Content-Type` is not looked at, since each route takes one kind.
pub trait Body: Sized {
    fn limits(limits: &Limits) -> BodyLimits {
        let size = largest_body(limits);
        BodyLimits { size, setting: "2MiB plus 8 times limits.maxMessageSize", idle: limits.http_idle_timeout }
    }

    fn parse(bytes: Bytes, limits: &Limits) -> Result<Self>;
    fn content(generator: &mut SchemaGenerator) -> Content;
}

pub trait Answer {
    fn into_response(self) -> HttpResponse;
    fn content(generator: &mut SchemaGenerator) -> Content;
}

impl Body for () {
    fn limits(limits: &Limits) -> BodyLimits {
        BodyLimits { size: Size(1 << 10), setting: "a route with no body allows", idle: limits.http_idle_timeout }
    }

    /// Some clients cannot POST nothing, and send an empty object.
    fn parse(bytes: Bytes, _: &Limits) -> Result<Self> {
        match bytes.trim_ascii() {
            b"" | b"{}" => Ok(()),
            _ => Err(Code::BadBody.because("this route takes no body: its options go in the query")),
        }
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        Vec::new()
    }
}

impl Answer for () {
    fn into_response(self) -> HttpResponse {
        HttpResponse::NoContent().finish()
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        Vec::new()
    }
}

pub struct Json<T>(pub T);

impl<T: DeserializeOwned + JsonSchema> Body for Json<T> {
    fn parse(bytes: Bytes, _: &Limits) -> Result<Self> {
        parse_object(&bytes).map(Self).map_err(|reason| Code::BadBody.because(reason))
    }

    fn content(generator: &mut SchemaGenerator) -> Content {
        vec![(Format::Json.content_type(), generator.subschema_for::<T>())]
    }
}

impl<T: Serialize + JsonSchema> Answer for Json<T> {
    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().content_type(Format::Json.content_type()).body(json_lines([self.0]))
    }

    fn content(generator: &mut SchemaGenerator) -> Content {
        // Pages of different items share a name, so as components they would be told apart by number.
        let schema =
            if T::schema_name() == "Page" { T::json_schema(generator) } else { generator.subschema_for::<T>() };
        vec![(Format::Json.content_type(), schema)]
    }
}

/// `T` must bound its own nesting, as a message's value does with `limits.maxNesting`.
pub fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<T, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // serde would read `[]` as a struct with every default.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err("expected a JSON object".into());
    }
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    reader.disable_recursion_limit();
    let object = serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())?;
    reader.end().map(|()| object).map_err(|error| error.to_string())
}

pub fn json_lines(items: impl IntoIterator<Item = impl Serialize>) -> Bytes {
    let mut text = Vec::new();
    for item in items {
        serde_json::to_writer(&mut text, &item).expect("every answer has a JSON form");
        text.push(b'\n');
    }
    text.into()
}

/// The text of a flow file, in YAML or JSON.
pub struct FlowFile(pub String);

impl Body for FlowFile {
    fn limits(limits: &Limits) -> BodyLimits {
        BodyLimits {
            size: limits.max_flow_file_size,
            setting: "limits.maxFlowFileSize",
            idle: limits.http_idle_timeout,
        }
    }

    fn parse(bytes: Bytes, limits: &Limits) -> Result<Self> {
        flow::decode(&bytes, limits).map(|text| Self(text.into())).map_err(|fault| Code::BadBody.because(fault))
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        let schema = json_schema!({ "type": "object", "description": "A flow file. /api/schema has its schema." });
        vec![("application/yaml", schema.clone()), (Format::Json.content_type(), schema)]
    }
}

/// A JSON object on each line, as yet unread.
pub struct Lines(pub Bytes);

impl Body for Lines {
    fn parse(bytes: Bytes, _: &Limits) -> Result<Self> {
        Ok(Self(bytes))
    }

    fn content(generator: &mut SchemaGenerator) -> Content {
        <LineStream as Answer>::content(generator)
    }
}

/// A JSON object on each line, made as the client reads. After an error the body is left
/// unfinished, so a client cannot take a part for the whole.
pub struct LineStream(pub LocalBoxStream<'static, Result<Bytes>>);

impl Answer for LineStream {
    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().content_type(Format::Ndjson.content_type()).streaming(self.0)
    }

    fn content(_: &mut SchemaGenerator) -> Content {
        vec![(Format::Ndjson.content_type(), json_schema!({ "description": "A JSON object on each line." }))]
    }
}
