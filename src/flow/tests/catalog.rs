//! Module types that between them have each sort of setting and port.

use std::cell::RefCell;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::expr::Expr;
use crate::module::{Catalog, Context, Example, Failure, Instance, Kind, Module, ModuleType, Profile, SettingFault};
use crate::settings::{Period, Size, Unresolved};

pub static CATALOG: Catalog = &[
    ModuleType::of::<Feed>(),
    ModuleType::of::<Step>(),
    ModuleType::of::<Switch>(),
    ModuleType::of::<Answer>(),
    ModuleType {
        parse: |settings| {
            HANDED.set(settings.clone());
            (ModuleType::of::<Send>().parse)(settings)
        },
        ..ModuleType::of::<Send>()
    },
];

thread_local! {
    /// The settings that `send` was last handed.
    pub static HANDED: RefCell<Value> = const { RefCell::new(Value::Null) };
}

macro_rules! module {
    ($module:ident, $name:literal, $kind:ident $(, $method:item)*) => {
        impl Module for $module {
            const TYPE: &'static str = $name;
            const KIND: Kind = Kind::$kind;
            const EXAMPLE: Example = Example { settings: "", input: "1", output: "2" };

            $($method)*

            async fn build(&self, _: &Context) -> Result<Instance, Failure> {
                Err(Failure::permanent("it is only ever read"))
            }
        }
    };
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Feed {
    keeps: bool,
    reply: bool,
}

module! { Feed, "feed", Source,
    fn profile(&self) -> Profile {
        Profile { keeps_messages: self.keeps || self.reply, awaits_reply: self.reply, ..Profile::of(Self::KIND) }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Step {}

module! { Step, "step", Transform }

#[derive(Deserialize, JsonSchema)]
struct Switch {
    cases: Vec<String>,
}

module! { Switch, "switch", Transform,
    fn profile(&self) -> Profile {
        let ports = self.cases.iter().cloned().chain(["otherwise".into()]).collect();
        let must_wire = vec![("otherwise".into(), "wire it")];
        Profile { has_main_port: false, ports, must_wire, ..Profile::of(Self::KIND) }
    },
    fn check(&self) -> Vec<SettingFault> {
        let empty = self.cases.is_empty().then(|| SettingFault::new(&["cases"], "needs a case"));
        let taken = self.cases.iter().position(|case| case == "failed");
        empty.into_iter().chain(taken.map(|at| SettingFault::new(&["cases", &at.to_string()], "is taken"))).collect()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Answer {}

module! { Answer, "answer", Action,
    fn profile(&self) -> Profile {
        Profile { persistent: false, replies: true, ..Profile::of(Self::KIND) }
    }
}

/// Sends things. More is said here.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[expect(dead_code, reason = "the tests look at what it was handed")]
struct Send {
    /// Either | or.
    topic: Option<String>,
    retain: bool,
    method: Option<Method>,
    password: Option<Unresolved>,
    data: Map<String, Value>,
    periods: Vec<Period>,
    set: std::collections::BTreeMap<String, Expr>,
    tags: Vec<Tag>,
    #[serde(flatten)]
    link: Link,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Method {
    Get,
    Post,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the tests look at what it was handed")]
struct Tag {
    address: u16,
    every: Period,
}

#[derive(Default, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the tests look at what it was handed")]
struct Link {
    timeout: Option<Period>,
    buffer: Option<Size>,
}

module! { Send, "send", Action }
