//! `route`: sends each message out by one of several ports.

use schemars::JsonSchema;
use serde::Deserialize;

use super::in_order::InOrder;
use crate::expr::Expr;
use crate::message::{Message, ModuleKey};
use crate::module::{
    Context, Example, Failure, Instance, Kind, Module, Output, Port, Profile, SettingFault, Transform, Verdict,
};

const OTHERWISE: &str = "otherwise";

/// Sends each message, unchanged, to the first route whose condition it meets. Other modules take
/// from `KEY.ROUTE`, and from `KEY.otherwise` what matched no route.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Route {
    /// Each route's name and its condition, tried in order.
    routes: InOrder<ModuleKey, Expr>,
    /// `drop` ends the messages that match no route. Without it, the port `otherwise` must be wired.
    otherwise: Option<Unmatched>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
enum Unmatched {
    Drop,
}

impl Module for Route {
    const TYPE: &'static str = "route";
    const KIND: Kind = Kind::Transform;
    const EXAMPLE: Example = Example {
        settings: "routes:\n  alarm: data.temp_c > 90\n  warm: data.temp_c > 50\notherwise: drop",
        input: r#"{"temp_c":71.5}"#,
        output: r#"{"temp_c":71.5}"#,
    };

    fn profile(&self) -> Profile {
        let ports = self.routes.0.iter().map(|(name, _)| name.to_string()).collect();
        let mut profile = Profile { has_main_port: false, ports, ..Profile::of(Self::KIND) };
        if self.otherwise.is_none() {
            profile.ports.push(OTHERWISE.into());
            profile.must_wire.push((OTHERWISE.into(), "take from it in another module, or set `otherwise: drop`"));
        }
        profile
    }

    fn check(&self) -> Vec<SettingFault> {
        let names = self.routes.0.iter().map(|(name, _)| name.as_str());
        let taken = names.filter(|name| ["failed", OTHERWISE].contains(name)).map(|name| {
            SettingFault::new(&["routes", name], format_args!("`{name}` is a port already: choose another name"))
        });
        let empty =
            self.routes.0.is_empty().then(|| SettingFault::new(&["routes"], "add a route, as `name: condition`"));
        taken.chain(empty).collect()
    }

    async fn build(&self, _: &Context) -> Result<Instance, Failure> {
        Ok(Instance::Transform(Box::new(self.clone())))
    }
}

impl Transform for Route {
    fn apply(&self, message: &Message) -> Verdict {
        for (place, (_, condition)) in self.routes.0.iter().enumerate() {
            if condition.test(message)? {
                return Ok(Output::Pass(Port::named(place)));
            }
        }
        Ok(match self.otherwise {
            Some(Unmatched::Drop) => Output::Nothing,
            None => Output::Pass(Port::named(self.routes.0.len())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::tests::{message, settings};

    const ROUTES: &str = "routes: { warm: data > 50, alarm: data > 90, cold: data < 0 }";

    #[test]
    fn the_first_route_that_matches_wins_and_the_rest_go_otherwise() {
        let route: Route = settings(ROUTES);
        let profile = route.profile();
        for (payload, name) in [("95", "warm"), ("-1", "cold"), ("20", "otherwise")] {
            let place = profile.ports.iter().position(|port| port == name).unwrap();
            assert!(matches!(route.apply(&message(payload)), Ok(Output::Pass(port)) if port == Port::named(place)));
        }
        assert!(!profile.has_main_port);
        assert_eq!(profile.must_wire[0].0, "otherwise");
    }

    #[test]
    fn dropping_the_rest_removes_the_port() {
        let route: Route = settings(&format!("{ROUTES}\notherwise: drop"));
        assert!(matches!(route.apply(&message("20")), Ok(Output::Nothing)));
        assert_eq!(route.profile().ports, ["warm", "alarm", "cold"]);
        assert!(route.profile().must_wire.is_empty());
    }

    #[test]
    fn a_condition_that_fails_does_not_fall_through() {
        assert!(settings::<Route>(ROUTES).apply(&message(r#""95""#)).is_err());
    }

    #[test]
    fn a_route_cannot_take_the_name_of_another_port() {
        assert_eq!(settings::<Route>("routes: { failed: true, otherwise: true, fine: true }").check().len(), 2);
        assert_eq!(settings::<Route>("routes: {}").check().len(), 1);
    }
}
