//! Connections that subscribe and then do nothing.

use std::net::TcpStream;

use super::{Target, packets};
use crate::Result;

pub struct Crowd {
    _connections: Vec<TcpStream>,
}

impl Crowd {
    pub const SIZE: usize = 10_000;
    const SUBSCRIPTIONS_EACH: usize = 10;

    pub fn gather(target: &Target) -> Result<Self> {
        let join = |n| -> Result<TcpStream> {
            let mut socket = packets::connect(target.mqtt, &format!("idle{n}"), true)?;
            let filters: Vec<_> = (0..Self::SUBSCRIPTIONS_EACH).map(|k| format!("devices/{n}/commands/{k}")).collect();
            packets::subscribe(&mut socket, &filters, 1)?;
            Ok(socket)
        };
        Ok(Self { _connections: (0..Self::SIZE).map(join).collect::<Result<_>>()? })
    }
}
