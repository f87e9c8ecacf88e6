//! One HTTP/1.1 request on one connection, with nothing added or tidied.

use serde::de::DeserializeOwned;
use std::{
    io::{Read, Write},
    net::SocketAddrV4,
};

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n")?;
        let mut lines = std::str::from_utf8(&bytes[..end]).ok()?.lines();
        let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
        let headers = lines.filter_map(|line| line.split_once(": "));
        Some(Self {
            status,
            headers: headers.map(|(k, v)| (k.into(), v.into())).collect(),
            body: bytes[end + 4..].to_vec(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let found = headers.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {}", self.text()),
        }
    }

    /// The status must be 2xx.
    #[track_caller]
    pub fn ok(self) -> Self {
        let status = self.status;
        assert!((200..300).contains(&status), "{status}: {}", self.text());
        self
    }
}

/// The server and the path of an `http://` URL.
pub fn split_url(url: &str) -> (SocketAddrV4, &str) {
    let rest = url.strip_prefix("http://");
    let rest = rest.unwrap_or_else(|| panic!("{url:?} is not an HTTP URL"));
    let (server, path) = rest.split_at(rest.find('/').unwrap());
    let server = server.parse().or_else(|_| format!("{server}:80").parse());
    (server.unwrap(), path)
}

pub fn exchange(
    mut stream: impl Read + Write,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Response {
    let mut head = format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n");
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    if !matches!(method, "GET" | "HEAD") {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    // A server that refuses a body may answer and hang up before it is all sent.
    let sent = stream.write_all(&[head.as_bytes(), b"\r\n", body].concat());
    let mut answer = Vec::new();
    let read = stream.read_to_end(&mut answer);
    Response::parse(&answer)
        .unwrap_or_else(|| panic!("no answer to {method} {path}: {sent:?}, {read:?}"))
}
