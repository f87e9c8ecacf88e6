//! Clients that fetch one file again and again, each on one connection.
//!
//! Copying a body costs a client more than sending it costs a server. So most
//! reads throw their bytes away in the kernel, and the rest are compared with
//! the file at their offset. Every status and length is checked.

use super::Readable;
use crate::{
    harness::{ADMIN_IP, TIMEOUT, http::Response},
    rig::Served,
};
use nix::sys::socket::{MsgFlags, recv};
use socket2::{Domain, Socket, Type};
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddrV4, TcpStream},
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

/// One read in this many is compared.
const SAMPLE: u64 = 8;
const SAMPLE_BYTES: usize = 16 << 10;

pub struct Clients<'a> {
    file: &'a Served,
    readable: Readable,
    /// Each with its place in the body, once the head has come.
    connections: Vec<(TcpStream, Option<usize>)>,
    answered: Vec<bool>,
}

impl<'a> Clients<'a> {
    /// Connects from each address, and asks for the file.
    pub fn start(addresses: &[Ipv4Addr], file: &'a Served) -> Self {
        let readable = Readable::new();
        let connect = |(number, address): (usize, &Ipv4Addr)| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.bind(&SocketAddrV4::new(*address, 0).into()).unwrap();
            let server = SocketAddrV4::new(ADMIN_IP, 80).into();
            socket.connect_timeout(&server, TIMEOUT).unwrap();
            readable.watch(&socket, number);
            (socket.into(), None)
        };
        let connections: Vec<_> = addresses.iter().enumerate().map(connect).collect();
        connections.iter().for_each(|(it, _)| ask(it, file));
        Self {
            file,
            readable,
            connections,
            answered: vec![false; addresses.len()],
        }
    }

    /// Returns how many bytes of bodies came.
    pub fn fetch_for(&mut self, length: Duration) -> u64 {
        let started = Instant::now();
        self.fetch_while(|| started.elapsed() < length)
    }

    pub fn fetch_while(&mut self, go_on: impl Fn() -> bool) -> u64 {
        let content = &self.file.content;
        let mut buffer = vec![0; content.len()];
        let (mut bytes, mut reads) = (0, 0_u64);
        while go_on() {
            for number in self.readable.wait(Duration::from_millis(100)) {
                let (stream, place) = &mut self.connections[number];
                let Some(at) = place else {
                    *place = read_head(stream, content.len()).then_some(0);
                    continue;
                };
                let (fd, left) = (stream.as_raw_fd(), content.len() - *at);
                reads += 1;
                let count = if reads.is_multiple_of(SAMPLE) {
                    let count = stream.read(&mut buffer[..left.min(SAMPLE_BYTES)]).unwrap();
                    assert!(buffer[..count] == content[*at..][..count], "wrong bytes");
                    count
                } else {
                    recv(fd, &mut buffer[..left], MsgFlags::MSG_TRUNC).unwrap()
                };
                assert!(count > 0, "the server hung up with {left} bytes to go");
                (*at, bytes) = (*at + count, bytes + count as u64);
                self.answered[number] = true;
                if count == left {
                    *place = None;
                    ask(stream, self.file);
                }
            }
        }
        bytes
    }

    /// How many have had a part of the file.
    pub fn answered(&self) -> usize {
        self.answered.iter().filter(|it| **it).count()
    }
}

fn ask(mut stream: &TcpStream, file: &Served) {
    let request = format!("GET /{} HTTP/1.1\r\nHost: {ADMIN_IP}\r\n\r\n", file.path);
    stream.write_all(request.as_bytes()).unwrap();
}

/// Takes an answer's head, if all of it is there.
fn read_head(stream: &mut TcpStream, length: usize) -> bool {
    let mut start = [0; 1024];
    let seen = stream.peek(&mut start).unwrap();
    assert!(seen > 0, "the server hung up");
    let Some(answer) = Response::parse(&start[..seen]) else {
        return false;
    };
    assert_eq!(answer.status, 200, "{}", answer.text());
    assert_eq!(answer.header("content-length"), Some(&*length.to_string()));
    let head = seen - answer.body.len();
    stream.read_exact(&mut start[..head]).unwrap();
    true
}
