//! `reply`: answers the caller that a message came from.

use std::collections::BTreeMap;
use std::future::ready;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::{Header, Template};
use crate::ingest::HeaderKey;
use crate::message::{self, Delivery};
use crate::module::{
    Action, Context, Example, Failure, Instance, Kind, Module, Output, Pipeline, Port, Profile, SettingFault, Verdict,
};

/// Answers the caller that a message came from with the message's `data`, and passes the message on.
///
/// The caller gets the first reply, once the message is safe on every branch.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Reply {
    /// The HTTP status. The default is 200, or 500 for a message from a `failed` port.
    status: Option<Template>,
    /// HTTP headers. Content-Type follows from `data` unless it is set here.
    #[serde(default)]
    headers: BTreeMap<HeaderKey, Template<Header>>,
}

impl Module for Reply {
    const TYPE: &'static str = "reply";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "status: 201\nheaders:\n  Location: \"/lots/{{ data.lot }}\"",
        input: r#"{"lot": 7}, from an http-in with reply: true"#,
        output: "The caller gets 201, Location: /lots/7 and that JSON",
    };

    fn profile(&self) -> Profile {
        Profile { persistent: false, retries: 0, replies: true, ..Profile::of(Self::KIND) }
    }

    fn check(&self) -> Vec<SettingFault> {
        let fault = self.status.as_ref().and_then(Template::constant).and_then(|text| status(text).err());
        fault.map(|reason| SettingFault::new(&["status"], reason)).into_iter().collect()
    }

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Action(Box::new(self.clone())))
    }
}

impl Action for Reply {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: 256, window: 256 }
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(ready(batch.iter().map(|delivery| self.answer(delivery)).collect()))
    }
}

impl Reply {
    fn answer(&self, Delivery { message, claim }: &Delivery) -> Verdict {
        // In a flow with several sources, not every message has a caller.
        if let Some(caller) = claim.origin() {
            let status = match &self.status {
                Some(template) => status(&template.render(message)?)?,
                None if message.failure.is_some() => 500,
                None => 200,
            };
            let headers =
                self.headers.iter().map(|(name, value)| Ok((name.as_str().into(), value.render(message)?.into())));
            let headers = headers.collect::<Result<_, Failure>>()?;
            caller.reply(message::Reply { message: message.clone(), status, headers });
        }
        Ok(Output::Pass(Port::MAIN))
    }
}

fn status(text: &str) -> Result<u16, Failure> {
    let status = text.parse().ok().filter(|status| (200..600).contains(status));
    status.ok_or_else(|| Failure::permanent(format_args!("{text:.40} is not a status: use a number from 200 to 599")))
}
