//! As much of MQTT 3.1.1 as the load needs. A general codec would allocate for every message.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::Result;

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;

pub enum Packet<'a> {
    Publish { payload: &'a [u8] },
    Acknowledgement,
}

/// The packet at the start of `input`, with its length, if it is whole. A PUBACK that is due goes to `output`.
pub fn read<'a>(input: &'a [u8], output: &mut Vec<u8>) -> Result<Option<(Packet<'a>, usize)>> {
    let (kind, start, length) = match *input {
        [kind, length @ ..0x80, ..] => (kind, 2, usize::from(length)),
        [kind, low, high @ ..0x80, ..] => (kind, 3, usize::from(low & 0x7F) | usize::from(high) << 7),
        [_, _, _, ..] => return Err("a packet is far larger than any that was sent".into()),
        _ => return Ok(None),
    };
    let Some(body) = input.get(start..start + length) else { return Ok(None) };
    let packet = match kind & 0xF0 {
        PUBACK => Some(Packet::Acknowledgement),
        PUBLISH => payload(body, kind & 0x06 != 0, output).map(|payload| Packet::Publish { payload }),
        _ => None,
    };
    Ok(Some((packet.ok_or_else(|| format!("an unexpected packet of type {kind:#04x}"))?, start + length)))
}

fn payload<'a>(body: &'a [u8], has_id: bool, output: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (topic_length, rest) = body.split_first_chunk()?;
    let rest = rest.get(usize::from(u16::from_be_bytes(*topic_length))..)?;
    if !has_id {
        return Some(rest);
    }
    let (&[high, low], payload) = rest.split_first_chunk()?;
    output.extend_from_slice(&[PUBACK, 2, high, low]);
    Some(payload)
}

/// A PUBLISH up to its payload. At QoS 1 it ends with room for the packet id.
pub fn publish_head(topic: &str, qos: u8, payload_size: usize) -> Vec<u8> {
    let body = [text(topic), vec![0; 2 * usize::from(qos)]].concat();
    [fixed_header(PUBLISH | qos << 1, body.len() + payload_size), body].concat()
}

pub fn connect(broker: SocketAddr, client_id: &str, clean: bool) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(broker)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    let (level, flags, keep_alive) = (4, u8::from(clean) << 1, 3600_u16.to_be_bytes());
    let body = [&text("MQTT")[..], &[level, flags], &keep_alive, &text(client_id)].concat();
    match exchange(&mut socket, CONNECT, &body, 2)?[..] {
        [CONNACK, _, _, 0] => Ok(socket),
        ref answer => Err(format!("a connection was refused with {answer:02x?}").into()),
    }
}

pub fn subscribe(socket: &mut TcpStream, filters: &[String], qos: u8) -> Result<()> {
    let mut body = vec![0, 1];
    body.extend(filters.iter().flat_map(|filter| [text(filter), vec![qos]].concat()));
    match &exchange(socket, SUBSCRIBE, &body, 2 + filters.len())?[..] {
        [SUBACK, _, 0, 1, granted @ ..] if granted.iter().all(|&granted| granted == qos) => Ok(()),
        answer => Err(format!("a subscription was refused with {answer:02x?}").into()),
    }
}

fn exchange(socket: &mut TcpStream, kind: u8, body: &[u8], answer_size: usize) -> Result<Vec<u8>> {
    socket.write_all(&[&fixed_header(kind, body.len()), body].concat())?;
    let mut answer = vec![0; 2 + answer_size];
    socket.read_exact(&mut answer).map_err(|error| format!("no answer to a packet of type {kind:#04x}: {error}"))?;
    Ok(answer)
}

fn fixed_header(kind: u8, mut length: usize) -> Vec<u8> {
    let mut header = vec![kind];
    while length >= 0x80 {
        header.push(length as u8 | 0x80);
        length >>= 7;
    }
    header.push(length as u8);
    header
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
