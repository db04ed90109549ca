//! A template whose literal text may hold `${env:NAME}` and `${file:PATH}`.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use super::destination::{Destination, Plain};
use super::error::CompileError;
use super::template::{Part, Template, split, text_setting};
use crate::settings::{Access, AccessError, Unresolved};

/// The setting as written. [`Self::bind`] makes the [`Template`] that renders.
pub struct SecretTemplate<D = Plain> {
    parts: Vec<Part<Unresolved>>,
    destination: PhantomData<D>,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("with its variables and files filled in, the text is {0}")]
    Invalid(#[from] CompileError),
}

impl<D: Destination> SecretTemplate<D> {
    /// What a reference stands for becomes literal text: it is not searched for `{{`.
    pub fn bind(&self, access: &Access) -> Result<Template<D>, BindError> {
        let resolve = |text: &Unresolved| D::resolve(text, access).map(|secret| secret.expose().to_owned());
        let parts = self.parts.iter().map(|part| part.with_literal(resolve));
        Ok(Template::assemble(parts.collect::<Result<_, _>>()?)?)
    }
}

impl<D: Destination> FromStr for SecretTemplate<D> {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, CompileError> {
        let written = split(text)?;
        let parts = written.iter().map(|part| part.with_literal(|text| text.parse::<Unresolved>()));
        let parts: Vec<_> = parts.collect::<Result<_, _>>().map_err(CompileError::new)?;
        if !parts.iter().any(|part| matches!(part, Part::Literal(text) if text.has_references())) {
            Template::<D>::assemble(written)?;
        }
        Ok(Self { parts, destination: PhantomData })
    }
}

impl<'de, D: Destination> Deserialize<'de> for SecretTemplate<D> {
    fn deserialize<I: Deserializer<'de>>(input: I) -> Result<Self, I::Error> {
        text_setting(input)?.parse().map_err(de::Error::custom)
    }
}

impl<D> Clone for SecretTemplate<D> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), destination: PhantomData }
    }
}

impl<D> fmt::Debug for SecretTemplate<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretTemplate").finish_non_exhaustive()
    }
}

impl<D> schemars::JsonSchema for SecretTemplate<D> {
    fn schema_name() -> Cow<'static, str> {
        "SecretTemplate".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let mut schema = Template::<D>::json_schema(generator);
        schema.insert("x-secrets".into(), true.into());
        schema
    }
}
