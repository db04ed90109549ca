//! Which topics a client may publish on and receive.

use std::sync::Arc;

use foldhash::HashMap;

use super::BrokerError;
use crate::mqtt::Filter;
use crate::settings::{MqttSecurity, TopicRules};

/// Every user's rules.
pub struct Rulebook {
    users: HashMap<String, Arc<Rules>>,
    anonymous: Arc<Rules>,
}

pub struct Rules {
    pub publish: Topics,
    pub subscribe: Topics,
}

pub struct Topics {
    allow: Option<Vec<Filter>>,
    deny: Vec<Filter>,
}

impl Rulebook {
    pub fn new(security: &MqttSecurity) -> Result<Self, BrokerError> {
        let rules = |publish, subscribe| {
            Ok::<_, BrokerError>(Arc::new(Rules { publish: Topics::new(publish)?, subscribe: Topics::new(subscribe)? }))
        };
        let users = security.users.iter().map(|it| Ok((it.name.clone(), rules(&it.publish, &it.subscribe)?)));
        Ok(Self {
            users: users.collect::<Result<_, BrokerError>>()?,
            anonymous: rules(&security.anonymous.publish, &security.anonymous.subscribe)?,
        })
    }

    pub fn knows(&self, user: &str) -> bool {
        self.users.contains_key(user)
    }

    pub fn of(&self, user: Option<&str>) -> Arc<Rules> {
        user.and_then(|user| self.users.get(user)).unwrap_or(&self.anonymous).clone()
    }
}

impl Topics {
    fn new(rules: &TopicRules) -> Result<Self, BrokerError> {
        let parse = |filters: &[String]| -> Result<Vec<Filter>, BrokerError> {
            filters.iter().map(|it| it.parse().map_err(|error| BrokerError::Rule(it.clone(), error))).collect()
        };
        Ok(Self { allow: rules.allow.as_deref().map(parse).transpose()?, deny: parse(&rules.deny)? })
    }

    #[inline]
    pub fn allows(&self, topic: &str) -> bool {
        let any = |filters: &[Filter]| filters.iter().any(|filter| filter.matches(topic));
        self.allow.as_deref().is_none_or(any) && !any(&self.deny)
    }

    /// Whether a subscription could bring anything. Each topic is still checked when it is routed.
    pub fn allows_some(&self, filter: &Filter) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(|rule| takes_in(rule, filter, true)))
            && !self.deny.iter().any(|rule| takes_in(rule, filter, false))
    }
}

/// Whether `rule` matches all the topics that `filter` does, or with `partly`, any of them.
fn takes_in(rule: &Filter, filter: &Filter, partly: bool) -> bool {
    let (rule, filter) = (rule.pattern(), filter.pattern());
    let hides = |wild: &str, other: &str| wild.starts_with(['+', '#']) && other.starts_with('$');
    if hides(rule, filter) || hides(filter, rule) {
        return false;
    }
    let mut levels = rule.split('/');
    for wanted in filter.split('/') {
        match levels.next() {
            Some("#") => return true,
            _ if wanted == "#" => return partly,
            Some(level) if level == "+" || level == wanted || (partly && wanted == "+") => {}
            _ => return false,
        }
    }
    matches!(levels.next(), None | Some("#"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_is_refused_only_if_it_could_bring_nothing() {
        let rules = TopicRules { allow: Some(vec!["plant/+/data/#".into()]), deny: vec!["plant/secret/#".into()] };
        let topics = Topics::new(&rules).unwrap();
        for (filter, expected) in [
            ("#", true),
            ("+/a/+", true),
            ("$share/group/plant/a/data", true),
            ("plant/a", false),
            ("plant/a/other", false),
            ("plant/secret/+", false),
            ("$share/group/plant/secret/#", false),
            ("$crosser/#", false),
        ] {
            assert_eq!(topics.allows_some(&filter.parse().unwrap()), expected, "{filter}");
        }
        assert!(topics.allows("plant/a/data") && !topics.allows("plant/secret/data"));
    }
}
