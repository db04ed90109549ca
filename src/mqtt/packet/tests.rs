use std::num::NonZeroU16;

use futures_util::FutureExt;
use ntex_codec::Decoder;
use proptest::prelude::*;

use super::*;
use crate::mqtt::{Property, Qos};

fn versions() -> impl Strategy<Value = Version> {
    prop_oneof![Just(Version::V3), Just(Version::V5)]
}

prop_compose! {
    fn publishes(version: Version)(
        topic in "[a-cé/]{1,200}",
        payload in prop::collection::vec(any::<u8>(), 0..300),
        (qos, id, retain, dup) in (0..3u8, 1..=u16::MAX, any::<bool>(), any::<bool>()),
        (expiry, alias) in (any::<Option<u32>>(), 0..3u16),
        ids in prop::collection::vec(1..1u32 << 28, 0..3),
        users in prop::collection::vec(("[a-z]{0,3}", "[a-z]{0,99}"), 0..3),
    ) -> Packet<'static> {
        let mut publish = Publish { retain, ..Publish::new(topic, payload, qos.try_into().unwrap()) };
        let mut header = if qos == 0 { Header::new(0) } else { Header { dup, ..Header::new(id) } };
        if version == Version::V5 {
            (publish.expiry, header.alias, header.subscription_ids) = (expiry, alias, ids.into());
            users.iter().for_each(|(name, value)| Property::User(name, value).write(publish.properties.to_mut()));
        }
        Packet::Publish(header, publish)
    }
}

fn packets(version: Version) -> impl Strategy<Value = Packet<'static>> {
    let steps = prop::sample::select(&[Step::PubAck, Step::PubRec, Step::PubRel, Step::PubComp][..]);
    let connect = ("[a-z]{1,9}", any::<u16>()).prop_map(|(id, keep_alive)| {
        v5::Connect { client_id: id.into(), keep_alive, clean_start: true, ..Default::default() }.into()
    });
    let subscribe = prop::collection::vec("[a-z+/]{1,9}", 1..4).prop_map(|filters| {
        let topic_filters = filters.into_iter().map(|filter| (filter.into(), Default::default())).collect();
        v5::Subscribe { packet_id: NonZeroU16::MAX, id: None, user_properties: Vec::new(), topic_filters }.into()
    });
    prop_oneof![
        publishes(version),
        (steps, 1..=u16::MAX).prop_map(|(step, id)| Packet::Ack(Ack::new(step, id))),
        prop_oneof![connect, subscribe, Just(v5::Packet::PingRequest)].prop_map(Packet::Control),
    ]
}

fn streams() -> impl Strategy<Value = (Version, Vec<Packet<'static>>)> {
    versions().prop_flat_map(|version| (Just(version), prop::collection::vec(packets(version), 1..8)))
}

fn encoded(packets: &[Packet], version: Version) -> Vec<u8> {
    let mut bytes = Vec::new();
    packets.iter().for_each(|packet| packet.clone().encode(version, &mut bytes).unwrap());
    bytes
}

fn fault(bytes: &[u8], version: Version) -> Reason {
    Frame::first(bytes, 100).and_then(|frame| frame.unwrap().decode(version)).unwrap_err().reason
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn packets_come_back_whole_however_the_stream_is_cut((version, packets) in streams(), cut in 1..400usize) {
        let (mut reader, mut expected) = (Reader::new(LARGEST), packets.iter());
        for mut piece in encoded(&packets, version).chunks(cut) {
            reader.fill(&mut piece).now_or_never().unwrap().unwrap();
            while let Some(frame) = reader.frame().unwrap() {
                prop_assert_eq!(&frame.decode(version).unwrap(), expected.next().unwrap());
            }
        }
        prop_assert_eq!((expected.len(), reader.unread()), (0, 0));
    }

    #[test]
    fn a_damaged_stream_gives_faults_or_frames_within_the_limit(
        (version, packets) in streams(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..20),
    ) {
        let mut bytes = encoded(&packets, version);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        for start in 0..bytes.len() {
            if let Ok(Some(frame)) = Frame::first(&bytes[start..], 300) {
                prop_assert!(frame.bytes.len() <= 300);
                if let Ok(Packet::Publish(_, publish)) = frame.decode(version) {
                    prop_assert!(publish.size() < frame.bytes.len());
                }
            }
        }
    }

    #[test]
    fn the_codec_reads_a_publish_as_we_wrote_it(packet in publishes(Version::V5)) {
        let Packet::Publish(header, publish) = &packet else { unreachable!() };
        let bytes = encoded(std::slice::from_ref(&packet), Version::V5);
        prop_assert_eq!(bytes.len(), publish.packet_size(header, Version::V5));
        let decoded = v5::Codec::new().decode(&mut ntex_bytes::BytesMut::copy_from_slice(&bytes));
        let Ok(Some(v5::Decoded::Publish(theirs, payload, _))) = decoded else { panic!("{decoded:?}") };
        prop_assert_eq!((theirs.topic.as_str(), &payload[..]), (&*publish.topic, &*publish.payload));
        prop_assert_eq!((Qos::from(theirs.qos), theirs.retain, theirs.dup), (publish.qos, publish.retain, header.dup));
        prop_assert_eq!(theirs.properties.message_expiry_interval.map(u32::from), publish.expiry);
        prop_assert_eq!(theirs.properties.user_properties.len(), publish.properties().count());
        prop_assert_eq!(theirs.properties.subscription_ids.len(), header.subscription_ids.len());
    }
}

#[test]
fn each_kind_of_bad_packet_has_its_reason() {
    let cases: [(&[u8], Reason); 13] = [
        (b"\x30\xff\xff\xff\xff\x01", Reason::MalformedPacket),
        (b"\x30\x63", Reason::PacketTooLarge),
        (b"\x30\x03\xff\xffa", Reason::MalformedPacket),
        (b"\x36\x06\0\x01a\0\x01\0", Reason::MalformedPacket),
        (b"\x32\x06\0\x01a\0\0\0", Reason::MalformedPacket),
        (b"\x30\x03\0\0\0", Reason::ProtocolError),
        (b"\x30\x04\0\x01\0\0", Reason::MalformedPacket),
        (b"\x30\x04\0\x01#\0", Reason::TopicNameInvalid),
        (b"\x60\x02\0\x01", Reason::MalformedPacket),
        (b"\x40\x02\0\0", Reason::MalformedPacket),
        (b"\xc0\x01\0", Reason::MalformedPacket),
        (b"\x82\x07\0\x01\0\0\x01a\x80", Reason::MalformedPacket),
        (b"\x10\x0e\0\x04MQTT\x05\x02\0\0\0\0\0!", Reason::MalformedPacket),
    ];
    for (bytes, reason) in cases {
        for version in [Version::V3, Version::V5] {
            assert_eq!(fault(bytes, version), reason, "{bytes:02x?} in {version:?}");
        }
    }
    assert_eq!(fault(b"\x30\x07\0\x01a\x03\x23\0\0", Version::V5), Reason::TopicAliasInvalid);
    assert_eq!(fault(b"\x30\x08\0\x01a\x04\x01\0\x01\0", Version::V5), Reason::ProtocolError);
}

#[test]
fn a_message_expiry_of_zero_is_accepted() {
    let decode = |bytes| Frame::first(bytes, 100).unwrap().unwrap().decode(Version::V5).unwrap();
    assert!(matches!(decode(b"\x30\x09\0\x01a\x05\x02\0\0\0\0"), Packet::Publish(_, Publish { expiry: Some(0), .. })));
    let will = decode(b"\x10\x18\0\x04MQTT\x05\x06\0\0\0\0\0\x05\x02\0\0\0\0\0\x01a\0\0");
    assert!(matches!(will, Packet::Control(v5::Packet::Connect(connect)) if connect.last_will.is_some()));
}
