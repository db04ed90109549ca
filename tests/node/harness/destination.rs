//! A local HTTP server that records what it is sent and answers as the test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::listener::Listener;
use super::{eventually, free_address};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query, as it was sent.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub at: Instant,
    /// How many requests came before this one.
    pub index: usize,
    /// The status that it is answered with: 0 for none, and within the closure that decides it.
    pub status: u16,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in: {}", self.text()))
    }

    fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.lines().map_while(Result::ok);
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let (method, path) = (words.next()?, words.next()?);
        let mut headers = Vec::new();
        while let Some((name, value)) = lines.next()?.split_once(':') {
            headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        let mut request = Self { method, path, headers, body: Vec::new(), at: Instant::now(), index: 0, status: 0 };
        assert_eq!(request.header("transfer-encoding"), None, "the destination reads bodies of a stated length only");
        request.body = vec![0; request.header("content-length").map_or(Ok(0), str::parse).ok()?];
        stream.read_exact(&mut request.body).ok()?;
        Some(request)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
    delay: Duration,
}

impl Answer {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    /// Closes the connection without a word.
    pub fn hang_up() -> Self {
        Self::default()
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Holds the answer back. Other connections are served meanwhile.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        let Self { status, headers, body, .. } = self;
        let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat())?;
        stream.flush()
    }
}

pub struct Destination {
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    state: Arc<Mutex<State>>,
    listener: Mutex<Option<Listener>>,
}

struct State {
    requests: Vec<Request>,
    answer: Box<dyn FnMut(&Request) -> Answer + Send>,
}

impl Destination {
    /// Has its port, but refuses connections until [`Self::come_up`]. Then it answers 200.
    pub fn down() -> Self {
        let state = State { requests: Vec::new(), answer: Box::new(|_| Answer::ok()) };
        Self { address: free_address(), tls: None, state: Arc::new(Mutex::new(state)), listener: Mutex::new(None) }
    }

    /// Answers 200.
    pub fn up() -> Self {
        Self::answering(|_| Answer::ok())
    }

    pub fn answering(answer: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        let destination = Self::down();
        destination.answer(answer);
        destination.come_up();
        destination
    }

    /// Answers 200 over TLS.
    pub fn https(tls: Arc<ServerConfig>) -> Self {
        let destination = Self { tls: Some(tls), ..Self::down() };
        destination.come_up();
        destination
    }

    /// Decides the answers from here on. The closure sees one request at a time, in the order recorded.
    pub fn answer(&self, answer: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.state.lock().answer = Box::new(answer);
    }

    pub fn come_up(&self) {
        let (state, tls) = (self.state.clone(), self.tls.clone());
        *self.listener.lock() = Some(Listener::open(self.address, move |stream| match &tls {
            Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), &state),
            None => serve(stream, &state),
        }));
    }

    /// Closes the port and every connection.
    pub fn go_down(&self) {
        *self.listener.lock() = None;
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Every request so far, whatever its answer.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// The JSON bodies of the requests that were answered with 2xx.
    pub fn accepted(&self) -> Vec<Value> {
        let state = self.state.lock();
        state.requests.iter().filter(|request| (200..300).contains(&request.status)).map(Request::json).collect()
    }

    /// Waits for at least `count` requests, and returns all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        eventually(&format!("the destination has had {count} requests"), || {
            let seen = self.state.lock().requests.len();
            if seen >= count { Ok(self.requests()) } else { Err(seen) }
        })
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) {
    let mut stream = BufReader::new(stream);
    while let Some(mut request) = Request::read(&mut stream) {
        let mut state = state.lock();
        request.index = state.requests.len();
        let answer = (state.answer)(&request);
        state.requests.push(Request { status: answer.status, ..request });
        drop(state);
        sleep(answer.delay);
        if answer.status == 0 || answer.write(stream.get_mut()).is_err() {
            return;
        }
    }
}
