//! Asks the site's forwarders. Nothing is cached, so nothing can be poisoned.

use super::{PORT, decide::encode};
use crate::interfaces::Transport;
use hickory_proto::{
    op::{Header, Message, MessageType, Query, ResponseCode},
    serialize::binary::BinDecodable,
};
use parking_lot::Mutex;
use rackd_http::first_success;
use std::{
    io,
    net::Ipv4Addr,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::{interval, timeout},
};

/// For all the forwarders. A stub resolver waits five seconds.
const TIMEOUT: Duration = Duration::from_millis(4500);
/// Before the next forwarder is asked too.
const HEAD_START: Duration = Duration::from_millis(500);
/// Before a datagram is sent again.
const RESEND: Duration = Duration::from_secs(1);
/// How long a forwarder that outran those before it is asked first.
const PREFERENCE: Duration = Duration::from_secs(30);
/// More than was offered, for a server that sends more.
const DATAGRAM: usize = 4096;

/// The forwarder to ask first, and since when.
#[derive(Default)]
pub(super) struct Preferred(Mutex<Option<(Ipv4Addr, Instant)>>);

/// A question for the forwarders, and the reply that waits for their answer.
pub struct Forwarding {
    pub(super) query: Query,
    pub(super) reply: Message,
    pub(super) room: u16,
    pub(super) transport: Transport,
    pub(super) forwarders: Vec<Ipv4Addr>,
}

impl Forwarding {
    pub(super) fn fail(self) -> Vec<u8> {
        encode(self.reply, ResponseCode::ServFail, self.room)
    }

    pub(super) async fn run(mut self, Preferred(preferred): &Preferred) -> Vec<u8> {
        if let Some((first, _)) = preferred.lock().filter(|it| it.1.elapsed() < PREFERENCE) {
            self.forwarders.sort_by_key(|it| *it != first);
        }
        let ask = async |forwarder: Ipv4Addr| {
            let answer = self.ask(forwarder).await.map_err(drop)?;
            match answer.metadata.response_code {
                ResponseCode::NoError | ResponseCode::NXDomain => Ok((forwarder, answer)),
                _ => Err(()),
            }
        };
        let attempts: Vec<_> = self.forwarders.iter().map(|it| ask(*it)).collect();
        let answered = timeout(TIMEOUT, first_success(attempts, HEAD_START)).await;
        let Ok(Ok((forwarder, answer))) = answered else {
            return self.fail();
        };
        if self.forwarders.first() != Some(&forwarder) {
            *preferred.lock() = Some((forwarder, Instant::now()));
        }
        self.reply.metadata.truncation = answer.metadata.truncation;
        self.reply.answers.extend(answer.answers);
        self.reply.authorities = answer.authorities;
        encode(self.reply, answer.metadata.response_code, self.room)
    }

    /// Each question has a random id, and a socket and so a random port of its own.
    async fn ask(&self, forwarder: Ipv4Addr) -> io::Result<Message> {
        let mut question = Message::query();
        question.metadata.recursion_desired = true;
        question.metadata.checking_disabled = self.reply.metadata.checking_disabled;
        question.edns.clone_from(&self.reply.edns);
        question.queries.push(self.query.clone());
        let bytes = question.to_vec().map_err(io::Error::other)?;
        if self.transport == Transport::Tcp {
            let mut stream = TcpStream::connect((forwarder, PORT)).await?;
            write_framed(&mut stream, &bytes).await?;
            return answer_to(&question, &read_framed(&mut stream).await?)
                .ok_or(io::ErrorKind::InvalidData.into());
        }
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect((forwarder, PORT)).await?;
        let (mut buffer, mut sending) = (vec![0; DATAGRAM], interval(RESEND));
        sending.tick().await;
        socket.send(&bytes).await?;
        loop {
            tokio::select! {
                _ = sending.tick() => drop(socket.send(&bytes).await?),
                length = socket.recv(&mut buffer) => {
                    if let Some(answer) = answer_to(&question, &buffer[..length?]) {
                        return Ok(answer);
                    }
                }
            }
        }
    }
}

fn answer_to(question: &Message, packet: &[u8]) -> Option<Message> {
    let header = Header::from_bytes(packet).ok()?.metadata;
    if header.id != question.metadata.id || header.message_type != MessageType::Response {
        return None;
    }
    // Such a reply may end anywhere, even inside a record (RFC 2181, section 9).
    if header.truncation {
        let mut empty = Message::query();
        empty.metadata = header;
        return Some(empty);
    }
    let answer = Message::from_vec(packet).ok()?;
    (answer.queries == question.queries).then_some(answer)
}

pub(super) async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(super) async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream
        .write_all(&[&length.to_be_bytes(), message].concat())
        .await
}
