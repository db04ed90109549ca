//! Runs a stateful transform in tests, both straight through and restarted from its log again and again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::message::{Map, Message, MessageId, Timestamp, Value};
use crate::module::{Keys, Machine, Module, Port, Stateful};

/// Each input is the second at which it arrives, and its `data`. Then a year passes.
pub fn all_outputs<M: Module + Stateful>(
    settings: serde_json::Value,
    inputs: &[(u64, serde_json::Value)],
) -> Vec<(Port, serde_json::Value)> {
    let second = |second| Timestamp::default().plus(Duration::from_secs(second));
    let run = |restart_every: usize| {
        let (mut log, mut next_seq, mut outputs) = (BTreeMap::<u64, Vec<u8>>::new(), 0, Vec::new());
        let mut machine = None;
        for step in 0..=inputs.len() {
            if step % restart_every == 0 {
                let module: M = serde_json::from_value(settings.clone()).unwrap();
                assert_eq!(module.check(), []);
                let fresh = machine.insert(Keys::within(module, "test".into(), 100));
                assert!(log.iter().all(|(seq, record)| fresh.replay(*seq, record)));
                fresh.begin(next_seq, second(0));
            }
            let machine = machine.as_mut().unwrap();
            if let Some((at, data)) = inputs.get(step) {
                let mut message =
                    Message::arrived(second(*at), serde_json::from_value::<Value>(data.clone()).unwrap(), Map::new());
                message.meta.id = MessageId::of(&step.to_le_bytes());
                machine.apply(&message).unwrap();
            } else {
                machine.advance(second(365 * 24 * 3600));
            }
            let changes = machine.take_changes();
            log.retain(|seq, _| !changes.obsolete.contains(seq));
            log.extend((next_seq..).zip(changes.log.iter().map(<[u8]>::to_vec)));
            next_seq += changes.log.len() as u64;
            outputs.extend(
                changes
                    .outputs
                    .into_iter()
                    .map(|(port, it)| (port, serde_json::to_value(it.data.readable()).unwrap(), it.meta.id)),
            );
        }
        assert!(log.len() < 1100, "the log is not cleaned");
        outputs
    };
    let outputs = run(usize::MAX);
    assert_eq!(run(inputs.len().div_ceil(20)), outputs, "restarts changed the outputs or their ids");
    outputs.into_iter().map(|(port, data, _)| (port, data)).collect()
}

/// Those of [`all_outputs`] that leave by the main port.
pub fn outputs<M: Module + Stateful>(
    settings: serde_json::Value,
    inputs: &[(u64, serde_json::Value)],
) -> Vec<serde_json::Value> {
    all_outputs::<M>(settings, inputs)
        .into_iter()
        .filter(|(port, _)| *port == Port::MAIN)
        .map(|(_, data)| data)
        .collect()
}
