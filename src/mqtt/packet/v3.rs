//! 3.1.1's control packets in version 5's types, and back.
//!
//! A session that is not clean is one that never expires.

use ntex_mqtt::v3::codec as old;

use super::v5::{self, ConnectAckReason, SubscribeAckReason};
use crate::mqtt::Qos;

const CONNACK_CODES: [(old::ConnectAckReason, ConnectAckReason); 6] = [
    (old::ConnectAckReason::ConnectionAccepted, ConnectAckReason::Success),
    (old::ConnectAckReason::UnacceptableProtocolVersion, ConnectAckReason::UnsupportedProtocolVersion),
    (old::ConnectAckReason::IdentifierRejected, ConnectAckReason::ClientIdentifierNotValid),
    (old::ConnectAckReason::ServiceUnavailable, ConnectAckReason::ServerUnavailable),
    (old::ConnectAckReason::BadUserNameOrPassword, ConnectAckReason::BadUserNameOrPassword),
    (old::ConnectAckReason::NotAuthorized, ConnectAckReason::NotAuthorized),
];

impl From<Qos> for SubscribeAckReason {
    fn from(granted: Qos) -> Self {
        [Self::GrantedQos0, Self::GrantedQos1, Self::GrantedQos2][granted as usize]
    }
}

pub(super) fn nameless_connect() -> v5::Packet {
    raise(old::Connect::default().into())
}

pub(super) fn raise(packet: old::Packet) -> v5::Packet {
    match packet {
        old::Packet::Connect(connect) => raise_connect(*connect).into(),
        old::Packet::ConnectAck(old::ConnectAck { return_code, session_present }) => {
            let code = CONNACK_CODES.iter().find(|(old, _)| *old == return_code);
            let reason_code = code.map_or(ConnectAckReason::UnspecifiedError, |(_, code)| *code);
            v5::ConnectAck { session_present, reason_code, ..Default::default() }.into()
        }
        old::Packet::Subscribe { packet_id, topic_filters } => {
            let options = |(filter, qos)| (filter, v5::SubscriptionOptions { qos, ..Default::default() });
            let topic_filters = topic_filters.into_iter().map(options).collect();
            v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters }.into()
        }
        old::Packet::SubscribeAck { packet_id, status } => {
            let status = status.into_iter().map(|code| match code {
                old::SubscribeReturnCode::Success(qos) => Qos::from(qos).into(),
                old::SubscribeReturnCode::Failure => SubscribeAckReason::UnspecifiedError,
            });
            v5::SubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status: status.collect() }.into()
        }
        old::Packet::Unsubscribe { packet_id, topic_filters } => {
            v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters }.into()
        }
        old::Packet::UnsubscribeAck { packet_id } => {
            v5::UnsubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status: Vec::new() }.into()
        }
        old::Packet::PingRequest => v5::Packet::PingRequest,
        old::Packet::PingResponse => v5::Packet::PingResponse,
        old::Packet::Disconnect => v5::Disconnect::default().into(),
        old::Packet::PublishAck { .. }
        | old::Packet::PublishReceived { .. }
        | old::Packet::PublishRelease { .. }
        | old::Packet::PublishComplete { .. } => unreachable!("an acknowledgement of two bytes is read in place"),
    }
}

fn raise_connect(connect: old::Connect) -> v5::Connect {
    let old::Connect { clean_session, keep_alive, last_will, client_id, username, password } = connect;
    let last_will = last_will.map(|will| super::plain_will(will.topic, will.message, will.qos, will.retain));
    v5::Connect {
        clean_start: clean_session,
        session_expiry_interval_secs: if clean_session { 0 } else { u32::MAX },
        keep_alive,
        last_will,
        client_id,
        username,
        password,
        ..Default::default()
    }
}

/// `None` for what 3.1.1 says by closing the connection, or not at all.
pub(super) fn lower(packet: v5::Packet) -> Option<old::Packet> {
    Some(match packet {
        v5::Packet::Connect(connect) => {
            let v5::Connect { clean_start, keep_alive, last_will, client_id, username, password, .. } = *connect;
            let will = |v5::LastWill { qos, retain, topic, message, .. }| old::LastWill { qos, retain, topic, message };
            let last_will = last_will.map(will);
            old::Connect { clean_session: clean_start, keep_alive, last_will, client_id, username, password }.into()
        }
        v5::Packet::ConnectAck(ack) => {
            let code = CONNACK_CODES.iter().find(|(_, code)| *code == ack.reason_code).map(|(old, _)| *old);
            let busy = matches!(ack.reason_code, ConnectAckReason::QuotaExceeded | ConnectAckReason::ServerBusy);
            let return_code = code.or(busy.then_some(old::ConnectAckReason::ServiceUnavailable))?;
            old::Packet::ConnectAck(old::ConnectAck { return_code, session_present: ack.session_present })
        }
        v5::Packet::Subscribe(v5::Subscribe { packet_id, topic_filters, .. }) => {
            let topic_filters = topic_filters.into_iter().map(|(filter, options)| (filter, options.qos)).collect();
            old::Packet::Subscribe { packet_id, topic_filters }
        }
        v5::Packet::SubscribeAck(v5::SubscribeAck { packet_id, status, .. }) => {
            let code = |reason: SubscribeAckReason| {
                u8::from(reason).try_into().map_or(old::SubscribeReturnCode::Failure, old::SubscribeReturnCode::Success)
            };
            old::Packet::SubscribeAck { packet_id, status: status.into_iter().map(code).collect() }
        }
        v5::Packet::Unsubscribe(v5::Unsubscribe { packet_id, topic_filters, .. }) => {
            old::Packet::Unsubscribe { packet_id, topic_filters }
        }
        v5::Packet::UnsubscribeAck(ack) => old::Packet::UnsubscribeAck { packet_id: ack.packet_id },
        v5::Packet::PingRequest => old::Packet::PingRequest,
        v5::Packet::PingResponse => old::Packet::PingResponse,
        v5::Packet::Disconnect(it) if it.reason_code == super::Reason::NormalDisconnection => old::Packet::Disconnect,
        _ => return None,
    })
}
