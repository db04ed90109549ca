//! HTTP clients that each post a reading as soon as their last one is answered.

use std::io;
use std::net::TcpStream;
use std::time::Instant;

use super::links::Links;
use super::readings::{self, Readings};
use super::{Outcome, PATIENCE, Target, Until};
use crate::Result;

#[derive(Clone, Copy)]
pub struct HttpLoad {
    pub connections: usize,
}

impl HttpLoad {
    pub(super) fn run(self, target: &Target, until: Until) -> Result<Outcome> {
        let head = format!(
            "POST /ingest HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            target.http,
            readings::SIZE
        );
        let readings = Readings::behind(head.as_bytes());
        let sockets = (0..self.connections).map(|_| TcpStream::connect(target.http));
        let mut links = Links::over(sockets.collect::<io::Result<_>>()?)?;

        let start = Instant::now();
        let (mut sent, mut answered) = (0, 0);
        let mut post = |output: &mut Vec<u8>| {
            if until.left(start.elapsed(), sent) > 0 {
                readings.write(readings::FIRST + sent, output);
                sent += 1;
            }
            sent
        };
        let mut posted = 0;
        for index in 0..self.connections {
            links.send(index, |output| posted = post(output))?;
        }
        while answered < posted {
            let heard = links.wait(PATIENCE, |_, input, output| {
                let Some(length) = answer_length(input)? else { return Ok(0) };
                answered += 1;
                posted = post(output);
                Ok(length)
            })?;
            if !heard {
                return Err(format!("{} of {posted} requests were not answered", posted - answered).into());
            }
        }
        Ok(Outcome { messages: answered, elapsed: start.elapsed(), latency: None })
    }
}

/// The length of the answer that `input` starts with, if it is whole. Any but a 200 is an error.
fn answer_length(input: &[u8]) -> Result<Option<usize>> {
    const LENGTH: &[u8] = b"content-length:";
    let (mut head, mut body) = (0, None);
    for line in input.split_inclusive(|&byte| byte == b'\n') {
        head += line.len();
        if line == b"\r\n" {
            let body: usize = body
                .filter(|_| input.starts_with(b"HTTP/1.1 200"))
                .ok_or_else(|| format!("an answer that is not a 200 of a stated length: {}", input.escape_ascii()))?;
            return Ok(Some(head + body).filter(|&length| length <= input.len()));
        }
        if let Some((name, value)) = line.split_at_checked(LENGTH.len())
            && name.eq_ignore_ascii_case(LENGTH)
        {
            body = str::from_utf8(value)?.trim().parse().ok();
        }
    }
    Ok(None)
}
