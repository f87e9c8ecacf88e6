//! Asks the site's forwarders. Nothing is cached, so nothing can be poisoned.

use super::{PORT, decide::encode};
use crate::interfaces::Transport;
use hickory_proto::op::{Message, MessageType, Query, ResponseCode};
use std::{io, net::Ipv4Addr, time::Duration};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// For each forwarder. A stub resolver waits five seconds in all.
const PATIENCE: Duration = Duration::from_secs(2);
/// More than was offered, for a server that sends more.
const DATAGRAM: usize = 4096;

/// A question for the forwarders, and the reply that waits for their answer.
pub struct Errand {
    pub(super) query: Query,
    pub(super) reply: Message,
    pub(super) room: u16,
    pub(super) transport: Transport,
    pub(super) forwarders: Vec<Ipv4Addr>,
}

impl Errand {
    pub(super) fn fail(self) -> Vec<u8> {
        encode(self.reply, ResponseCode::ServFail, self.room)
    }

    pub(super) async fn run(mut self) -> Vec<u8> {
        for forwarder in self.forwarders.clone() {
            let Ok(Ok(answer)) = timeout(PATIENCE, self.ask(forwarder)).await else {
                continue;
            };
            let code = answer.metadata.response_code;
            if matches!(code, ResponseCode::NoError | ResponseCode::NXDomain) {
                self.reply.metadata.truncation = answer.metadata.truncation;
                self.reply.answers.extend(answer.answers);
                self.reply.authorities = answer.authorities;
                return encode(self.reply, code, self.room);
            }
        }
        self.fail()
    }

    /// Each question has a random id, and a socket and so a random port of its own.
    async fn ask(&self, forwarder: Ipv4Addr) -> io::Result<Message> {
        let mut question = Message::query();
        question.metadata.recursion_desired = true;
        question.metadata.checking_disabled = self.reply.metadata.checking_disabled;
        question.edns.clone_from(&self.reply.edns);
        question.queries.push(self.query.clone());
        let bytes = question.to_vec().map_err(io::Error::other)?;
        let answers = |packet: &[u8]| {
            Message::from_vec(packet).ok().filter(|it| {
                it.metadata.id == question.metadata.id
                    && it.metadata.message_type == MessageType::Response
                    && it.queries == question.queries
            })
        };
        if self.transport == Transport::Tcp {
            let mut stream = TcpStream::connect((forwarder, PORT)).await?;
            write_framed(&mut stream, &bytes).await?;
            return answers(&read_framed(&mut stream).await?)
                .ok_or(io::ErrorKind::InvalidData.into());
        }
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect((forwarder, PORT)).await?;
        socket.send(&bytes).await?;
        let mut buffer = vec![0; DATAGRAM];
        loop {
            let length = socket.recv(&mut buffer).await?;
            if let Some(answer) = answers(&buffer[..length]) {
                return Ok(answer);
            }
        }
    }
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
