//! Clients that read one file, and compare every block with it.

use super::Readable;
use crate::{
    harness::{ADMIN_IP, tftp::request},
    rig::Served,
};
use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

/// What fills an Ethernet frame, and what UEFI firmware asks for.
const BLOCK: usize = 1468;
/// A client that hears nothing repeats itself this often, and then gives up.
const RETRY: Duration = Duration::from_secs(1);
const RETRIES: u32 = 5;

pub struct Run {
    pub finished: usize,
    pub bytes: usize,
    pub elapsed: Duration,
    /// The largest that the server agreed to.
    pub window: usize,
}

struct Client {
    socket: UdpSocket,
    /// Where the transfer's packets come from.
    server: Option<SocketAddr>,
    window: usize,
    blocks: usize,
    acknowledged: usize,
    heard: Instant,
    retries: u32,
}

#[derive(Clone, Copy)]
pub struct Habits {
    pub window: usize,
    /// How often each client reads the file, in a row.
    pub times: usize,
    /// Whether they wait for a packet in the kernel, or spin.
    pub sleep: bool,
}

/// All addresses start at once.
pub fn fetch(addresses: &[Ipv4Addr], file: &Served, habits: Habits) -> Run {
    let Habits {
        window,
        times,
        sleep,
    } = habits;
    let patience = if sleep { RETRY / 10 } else { Duration::ZERO };
    let (block, asked) = (BLOCK.to_string(), window.to_string());
    let options = [("blksize", &*block), ("windowsize", &*asked)];
    let request = request(&file.path, &options[..if window > 1 { 2 } else { 1 }]);
    let (readable, started) = (Readable::new(), Instant::now());
    let start = |number: usize| {
        let client = Client::new(addresses[number]);
        readable.watch(&client.socket, number);
        client.speak(&request);
        Some(client)
    };
    let mut clients: Vec<Option<Client>> = (0..addresses.len()).map(start).collect();
    let mut left = vec![times; clients.len()];
    let (mut finished, mut agreed, mut looked) = (0, 1, started);
    let mut packet = [0; 2 * BLOCK];
    while clients.iter().any(Option::is_some) {
        let (ready, now) = (readable.wait(patience), Instant::now());
        for number in ready {
            let client = clients[number].as_mut().unwrap();
            let (length, from) = client.socket.recv_from(&mut packet).unwrap();
            // A repeated request may have started a second transfer.
            if *client.server.get_or_insert(from) != from {
                continue;
            }
            (client.heard, client.retries) = (now, 0);
            if client.hear(&packet[..length], &file.content) {
                (finished, agreed) = (finished + 1, agreed.max(client.window));
                left[number] -= 1;
                clients[number] = (left[number] > 0).then(|| start(number)).flatten();
            }
        }
        if now - looked >= RETRY / 10 {
            looked = now;
            for place in &mut clients {
                place.take_if(|client| !client.persists(now, &request));
            }
        }
    }
    Run {
        finished,
        bytes: finished * file.content.len(),
        elapsed: started.elapsed(),
        window: agreed,
    }
}

impl Client {
    fn new(address: Ipv4Addr) -> Self {
        Self {
            socket: UdpSocket::bind((address, 0)).unwrap(),
            server: None,
            window: 1,
            blocks: 0,
            acknowledged: 0,
            heard: Instant::now(),
            retries: 0,
        }
    }

    /// Returns whether that was the last block.
    fn hear(&mut self, packet: &[u8], content: &[u8]) -> bool {
        match packet {
            [0, 3, high, low, data @ ..] => {
                // The server's timer mends a gap, so nothing is sent twice here.
                if u16::from_be_bytes([*high, *low]) != (self.blocks + 1) as u16 {
                    return false;
                }
                let rest = &content[self.blocks * BLOCK..];
                assert!(*data == rest[..rest.len().min(BLOCK)], "wrong bytes");
                self.blocks += 1;
                let last = data.len() < BLOCK;
                if last || self.blocks - self.acknowledged == self.window {
                    self.acknowledge();
                }
                last
            }
            [0, 6, options @ ..] => {
                let mut words = str::from_utf8(options).unwrap().split('\0');
                let window = words.find(|it| *it == "windowsize").and(words.next());
                self.window = window.map_or(1, |it| it.parse().unwrap());
                self.acknowledge();
                false
            }
            _ => panic!("the server said {:?}", String::from_utf8_lossy(packet)),
        }
    }

    fn acknowledge(&mut self) {
        self.acknowledged = self.blocks;
        let [high, low] = (self.blocks as u16).to_be_bytes();
        self.speak(&[0, 4, high, low]);
    }

    /// Repeats itself if it is time to. False once it has given up.
    fn persists(&mut self, now: Instant, request: &[u8]) -> bool {
        if now.saturating_duration_since(self.heard) >= RETRY {
            (self.heard, self.retries) = (now, self.retries + 1);
            match self.server {
                Some(_) => self.acknowledge(),
                None => self.speak(request),
            }
        }
        self.retries <= RETRIES
    }

    fn speak(&self, packet: &[u8]) {
        let server = self.server.unwrap_or((ADMIN_IP, 69).into());
        self.socket.send_to(packet, server).unwrap();
    }
}
