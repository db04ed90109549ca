//! What differs between MQTT 3.1.1 and 5, for the test client.

use std::fmt::Debug;
use std::num::NonZeroU16;

use ntex_bytes::{Bytes, BytesMut};
use ntex_codec::{Decoder, Encoder};
use ntex_mqtt::QoS;
use ntex_mqtt::v3::codec as v3;
use ntex_mqtt::v5::codec as v5;

use super::{Incoming, Message};

/// Implemented by the two codecs.
pub trait Version: Default + Debug + Encoder<Item: From<Self::Packet>> + Decoder {
    type Packet: Debug;
    type Publish: Debug;

    fn connect(client_id: &str, lasting: bool) -> Self::Packet;
    fn subscribe(packet_id: NonZeroU16, filter: &str, qos: QoS) -> Self::Packet;
    fn publish(message: &Message) -> Self::Publish;
    fn with_payload(publish: Self::Publish, payload: &[u8]) -> <Self as Encoder>::Item;
    fn message(publish: Self::Publish, payload: Vec<u8>) -> Message;
    /// `frame` is one whole packet.
    fn incoming(&self, frame: &[u8]) -> Incoming<Self>;
}

macro_rules! alike_in_both {
    ($version:ident) => {
        type Packet = $version::Packet;
        type Publish = $version::Publish;

        fn with_payload(publish: Self::Publish, payload: &[u8]) -> $version::Encoded {
            let publish = $version::Publish { payload_size: payload.len().try_into().unwrap(), ..publish };
            $version::Encoded::Publish(publish, Some(Bytes::copy_from_slice(payload)))
        }

        fn message(publish: Self::Publish, payload: Vec<u8>) -> Message {
            let $version::Publish { topic, qos, retain, dup, packet_id, .. } = publish;
            Message { topic: topic.to_string(), payload, qos: qos.into(), retain, dup, packet_id }
        }

        fn incoming(&self, frame: &[u8]) -> Incoming<Self> {
            match self.decode(&mut BytesMut::from(frame)) {
                Ok(Some($version::Decoded::Packet(packet, _))) => Incoming::Packet(packet),
                Ok(Some($version::Decoded::Publish(publish, payload, _))) => {
                    Incoming::Publish(publish, payload.to_vec())
                }
                other => panic!("{other:?} from the packet {frame:02x?}"),
            }
        }
    };
}

impl Version for v3::Codec {
    alike_in_both!(v3);

    fn connect(client_id: &str, lasting: bool) -> v3::Packet {
        v3::Connect { client_id: client_id.into(), clean_session: !lasting, ..Default::default() }.into()
    }

    fn subscribe(packet_id: NonZeroU16, filter: &str, qos: QoS) -> v3::Packet {
        v3::Packet::Subscribe { packet_id, topic_filters: vec![(filter.into(), qos)] }
    }

    fn publish(message: &Message) -> v3::Publish {
        let &Message { retain, dup, packet_id, .. } = message;
        let (topic, qos) = (message.topic.as_str().into(), message.qos.try_into().unwrap());
        v3::Publish { topic, qos, retain, dup, packet_id, payload_size: 0 }
    }
}

impl Version for v5::Codec {
    alike_in_both!(v5);

    fn connect(client_id: &str, lasting: bool) -> v5::Packet {
        let session_expiry_interval_secs = if lasting { u32::MAX } else { 0 };
        let connect = v5::Connect { clean_start: !lasting, session_expiry_interval_secs, ..Default::default() };
        v5::Connect { client_id: client_id.into(), ..connect }.into()
    }

    fn subscribe(packet_id: NonZeroU16, filter: &str, qos: QoS) -> v5::Packet {
        let topic_filters = vec![(filter.into(), v5::SubscriptionOptions { qos, ..Default::default() })];
        v5::Subscribe { packet_id, id: None, user_properties: Vec::new(), topic_filters }.into()
    }

    fn publish(message: &Message) -> v5::Publish {
        let v3::Publish { topic, qos, retain, dup, packet_id, .. } = v3::Codec::publish(message);
        v5::Publish { topic, qos, retain, dup, packet_id, ..Default::default() }
    }
}
