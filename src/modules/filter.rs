//! `filter`: lets through the messages that meet a condition.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::Expr;
use crate::message::Message;
use crate::module::{Context, Example, Failure, Instance, Kind, Module, Output, Port, Transform, Verdict};

/// Passes on, unchanged, each message that meets a condition. The others end here and count as completed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Filter {
    /// An expression that is true for the messages to keep.
    when: Expr,
}

impl Module for Filter {
    const TYPE: &'static str = "filter";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "when: data.temp_c > 50",
        input: r#"{"device":"press-1","temp_c":71.5}"#,
        output: r#"{"device":"press-1","temp_c":71.5}"#,
    };

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Transform(Box::new(self.clone())))
    }
}

impl Transform for Filter {
    fn apply(&self, message: &Message) -> Verdict {
        Ok(if self.when.test(message)? { Output::Pass(Port::MAIN) } else { Output::Nothing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::FailureKind;
    use crate::modules::tests::{message, settings};

    #[test]
    fn a_message_passes_ends_or_fails_for_good() {
        let filter: Filter = settings("when: data.temp > 50");
        assert!(matches!(filter.apply(&message(r#"{"temp":51}"#)), Ok(Output::Pass(Port::MAIN))));
        assert!(matches!(filter.apply(&message(r#"{"temp":50}"#)), Ok(Output::Nothing)));
        for (payload, reason) in
            [(r#"{"temp":"70"}"#, "data.temp"), ("{}", "data.temp is missing"), ("{", "invalid JSON")]
        {
            let failure = filter.apply(&message(payload)).err().unwrap();
            assert!(failure.kind == FailureKind::Permanent && failure.reason.contains(reason), "{failure}");
        }
    }
}
