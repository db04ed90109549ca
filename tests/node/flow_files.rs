//! Flow files as people save them, on a running node.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_byte_order_mark_crlf_other_letter_case_and_json_all_give_the_same_flow() {
    let destination = Destination::up();
    let clean = line(&destination, "method: PUT, queue: { mode: DropOldest }, retry: { whenUnreachable: count }");
    let saved = clean.replace("PUT", "put").replace("DropOldest", "dropoldest").replace("count", "COUNT");
    let saved = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    let as_json = serde_saphyr::from_str::<serde_json::Value>(&clean).unwrap();
    let as_json = format!("\u{feff}{}", serde_json::to_string_pretty(&as_json).unwrap().replace('\n', "\r\n"));

    for (n, (name, text)) in (1..).zip([("line.yaml", clean), ("line.yaml", saved), ("line.json", as_json)]) {
        let node = Node::setup().file(name, text).flow_path(name).start();
        let status = Mqtt3::subscriber(node.mqtt(), "$crosser/modules/line.out/status").message().json();
        assert_eq!(status["queue"]["mode"], json!("DropOldest"));
        send(&node, [n]);
        destination.expect_numbers(1..=n);
    }
    assert!(destination.requests().iter().all(|request| request.method == "PUT"));
}
