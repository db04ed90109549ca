//! `log`: prints messages in the node's log.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::Template;
use crate::message::{Delivery, Format, Message};
use crate::module::{
    Action, Context, Example, Failure, Instance, Kind, Module, Output, Pipeline, Port, Profile, Verdict,
};

/// The most bytes that are printed of a payload, of its `meta` or of a `text`.
const LONGEST: usize = 2000;

/// Prints each message in the node's log, and passes it on. What is longer than 2000 bytes is cut.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Log {
    /// A template to print in place of the payload and its `meta`.
    text: Option<Template>,
    /// The level of the lines. The node prints those at its `logging.level` and above.
    #[serde(default)]
    level: Level,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
enum Level {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Module for Log {
    const TYPE: &'static str = "log";
    const KIND: Kind = Kind::Action;
    const EXAMPLE: Example = Example {
        settings: "text: \"{{ data.device }} is at {{ data.temp_c }} °C\"\nlevel: warn",
        input: "a reading",
        output: "the line `press-1 is at 71.5 °C` in the log",
    };

    fn profile(&self) -> Profile {
        Profile { persistent: false, ..Profile::of(Self::KIND) }
    }

    async fn build(&self, cx: &Context) -> Result<Instance, Failure> {
        let level = match self.level {
            Level::Error => log::Level::Error,
            Level::Warn => log::Level::Warn,
            Level::Info => log::Level::Info,
            Level::Debug => log::Level::Debug,
            Level::Trace => log::Level::Trace,
        };
        Ok(Instance::Action(Box::new(Printer { text: self.text.clone(), level, target: cx.log_target.clone() })))
    }
}

struct Printer {
    text: Option<Template>,
    level: log::Level,
    target: Arc<str>,
}

impl Printer {
    fn print(&self, message: &Message) -> Verdict {
        // Rendered at every level, so that the node's logging cannot decide whether a message fails.
        let text = self.text.as_ref().map(|text| text.render(message)).transpose()?;
        let line = || text.map_or_else(|| summary(message), |text| cut(text.as_bytes()));
        log::log!(target: &self.target, self.level, "{}", line());
        Ok(Output::Pass(Port::MAIN))
    }
}

impl Action for Printer {
    fn pipeline(&self) -> Pipeline {
        Pipeline { batch: 256, window: 256 }
    }

    fn attempt<'a>(&'a self, batch: &'a [Delivery]) -> LocalBoxFuture<'a, Vec<Verdict>> {
        Box::pin(ready(batch.iter().map(|delivery| self.print(&delivery.message)).collect()))
    }
}

/// Shows the payload as it is, so that one that cannot be parsed can be seen too.
fn summary(message: &Message) -> String {
    let bytes = message.data.bytes();
    let payload = match message.data.format() {
        Format::Bytes => cut(bytes[..bytes.len().min(LONGEST + 1)].escape_ascii().to_string().as_bytes()),
        _ => cut(bytes),
    };
    let mut line = format!("{payload} meta={}", cut(message.meta.to_value().to_string().as_bytes()));
    if message.failure.is_some() {
        line += &format!(" crosser={}", cut(message.crosser().to_string().as_bytes()));
    }
    line
}

fn cut(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    if text.len() > LONGEST {
        format!("{}…", start.trim_end_matches(char::REPLACEMENT_CHARACTER))
    } else {
        start.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Data, FailureNote, Map};
    use crate::modules::tests::message;

    #[test]
    fn a_line_shows_the_payload_its_meta_and_any_failure() {
        let mut failed = message("{broken");
        failed.failure = Some(Arc::new(FailureNote { message: "no".into(), module: "cloud".into(), attempts: 4 }));
        let line = summary(&failed);
        assert!(line.starts_with("{broken meta={\"id\":") && line.contains("plant/a/temp"), "{line}");
        assert!(line.ends_with(r#"crosser={"success":false,"message":"no","module":"cloud","attempts":4}"#), "{line}");
        let binary = Message::new(Data::raw(&b"\x00\xffA"[..], Format::Bytes), Map::new());
        assert!(summary(&binary).starts_with(r"\x00\xffA meta="));
    }

    #[test]
    fn a_long_payload_is_cut_between_characters() {
        assert!(summary(&message(&"€".repeat(1_000_000))).starts_with(&format!("{}… meta=", "€".repeat(LONGEST / 3))));
    }

    #[test]
    fn a_template_fails_a_message_even_when_its_level_is_not_printed() {
        let text = Some("{{ data.a }}".parse().unwrap());
        let printer = Printer { text, level: log::Level::Trace, target: "test".into() };
        assert!(matches!(printer.print(&message(r#"{"a":1}"#)), Ok(Output::Pass(Port::MAIN))));
        assert!(printer.print(&message("{}")).is_err());
    }
}
