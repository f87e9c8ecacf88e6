//! A TFTP read, one packet at a time, so that a test can stop anywhere.

use super::TIMEOUT;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packet {
    Data(u16, Vec<u8>),
    Error(u16, String),
    Options(Vec<(String, String)>),
}

pub struct Transfer {
    pub socket: UdpSocket,
    /// Port 69 at first, and then whoever answered.
    pub peer: SocketAddr,
}

/// The bytes of a read request.
pub fn request(path: &str, options: &[(&str, &str)]) -> Vec<u8> {
    let mut text = format!("\0\x01{path}\0octet\0");
    for (name, value) in options {
        text += &format!("{name}\0{value}\0");
    }
    text.into_bytes()
}

impl Transfer {
    pub fn start(socket: UdpSocket, server: Ipv4Addr, request: &[u8]) -> Self {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let peer = (server, 69).into();
        let transfer = Self { socket, peer };
        transfer.send(request);
        transfer
    }

    pub fn send(&self, bytes: &[u8]) {
        self.socket.send_to(bytes, self.peer).unwrap();
    }

    pub fn receive(&mut self) -> Packet {
        let mut buffer = vec![0; 1 << 16];
        let received = self.socket.recv_from(&mut buffer);
        let (length, peer) = received.expect("no answer by TFTP");
        self.peer = peer;
        let number = u16::from_be_bytes([buffer[2], buffer[3]]);
        let text = |from| String::from_utf8_lossy(&buffer[from..length - 1]).into_owned();
        match buffer[1] {
            3 => Packet::Data(number, buffer[4..length].to_vec()),
            5 => Packet::Error(number, text(4)),
            6 => {
                let words: Vec<String> = text(2).split('\0').map(String::from).collect();
                let pairs = words.chunks(2).map(|two| (two[0].clone(), two[1].clone()));
                Packet::Options(pairs.collect())
            }
            other => panic!("a TFTP server sent opcode {other}"),
        }
    }

    pub fn acknowledge(&self, block: u16) {
        self.send(&[[0, 4], block.to_be_bytes()].concat());
    }

    /// What UEFI does once it has learnt a file's size.
    pub fn abort(self) {
        self.send(b"\0\x05\0\x08User aborted the transfer\0");
    }

    /// Reads to the end. The error is the server's code and message.
    pub fn finish(mut self) -> Result<Vec<u8>, (u16, String)> {
        let (mut block_size, mut window) = (512, 1);
        let (mut content, mut blocks) = (Vec::new(), 0_usize);
        loop {
            match self.receive() {
                Packet::Error(code, message) => return Err((code, message)),
                Packet::Options(options) => {
                    for (name, value) in options {
                        match name.as_str() {
                            "blksize" => block_size = value.parse().unwrap(),
                            "windowsize" => window = value.parse().unwrap(),
                            _ => {}
                        }
                    }
                    self.acknowledge(0);
                }
                Packet::Data(block, data) if block == (blocks + 1) as u16 => {
                    blocks += 1;
                    content.extend(&data);
                    let last = data.len() < block_size;
                    if last || blocks.is_multiple_of(window) {
                        self.acknowledge(block);
                    }
                    if last {
                        return Ok(content);
                    }
                }
                Packet::Data(..) => self.acknowledge(blocks as u16),
            }
        }
    }
}
