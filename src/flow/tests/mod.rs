//! Most tests use a small catalog of their own, so that they hold whatever modules the product has.

mod catalog;
mod files;
mod pages;
mod scale;
mod settings;
mod syntax;
mod wiring;

use self::catalog::CATALOG;
use super::{Diagnostics, Flow, ModuleSpec};
use crate::settings::Limits;

fn parse(text: &str) -> Result<Flow, Diagnostics> {
    super::parse(text, CATALOG, &Limits::default())
}

#[track_caller]
fn faults_of(text: &str) -> Vec<String> {
    parse(text).expect_err("the flow has faults").0.iter().map(ToString::to_string).collect()
}

/// A flow whose first module is on line 3.
fn with_modules(modules: &[&str]) -> String {
    format!("id: test\nmodules:\n  {}\n", modules.join("\n  "))
}

/// A flow with one action, `out`, whose first setting is on line 7.
fn with_settings(settings: &[&str]) -> String {
    with_modules(&[
        "in: { type: feed }",
        &format!("out:\n    type: send\n    from: in\n    {}", settings.join("\n    ")),
    ])
}

#[track_caller]
fn action(settings: &[&str]) -> ModuleSpec {
    parse(&with_settings(settings)).unwrap().modules.remove(1)
}

/// The one fault of an action with these settings.
#[track_caller]
fn fault(settings: &[&str]) -> String {
    let [fault] = faults_of(&with_settings(settings)).try_into().expect("there is one fault");
    fault
}
