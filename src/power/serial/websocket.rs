//! A serial port that a hypervisor gives as a WebSocket.

use super::{Ends, SerialError, SerialFault, SerialPort};
use crate::{Result, http::Http};
use futures_util::{SinkExt, StreamExt};
use reqwest::Upgraded;
use std::time::Duration;
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};

/// Incus sends at most 128 KiB at once.
const MESSAGE_BYTES: usize = 256 << 10;
/// Proxmox drops a quiet session after minutes, and only sending shows that a host has gone.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) type Socket = WebSocketStream<Upgraded>;

/// An open console, with what differs between hypervisors.
pub(crate) struct Stream {
    pub socket: Socket,
    /// One that only has to stay open.
    pub control: Option<Socket>,
    /// Output that has been read already.
    pub first: Vec<u8>,
    pub typed: fn(String) -> Message,
    pub keepalive: Message,
}

pub(crate) async fn connect(http: &Http<'_>, path: &str) -> Result<Socket> {
    let config = WebSocketConfig::default()
        .max_message_size(Some(MESSAGE_BYTES))
        .max_frame_size(Some(MESSAGE_BYTES));
    let upgraded = http.upgrade(path).await?;
    Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await)
}

/// The next bytes, or `None` at the end.
pub(crate) async fn receive<S, E>(socket: &mut S) -> Option<Vec<u8>>
where
    S: futures_util::Stream<Item = std::result::Result<Message, E>> + Unpin,
{
    loop {
        let message = socket.next().await?.ok()?;
        if message.is_binary() || message.is_text() {
            return Some(message.into_data().to_vec());
        }
    }
}

impl Stream {
    pub(crate) fn into_port(self, http: &Http<'_>) -> SerialPort {
        let message = format!("{} has closed the console", http.server.address);
        SerialPort::start(move |ends| async move {
            self.relay(ends).await;
            SerialError::new(SerialFault::Passing, message)
        })
    }

    async fn relay(self, Ends { output, mut keys }: Ends) {
        let Self {
            socket,
            control,
            first,
            typed,
            keepalive,
        } = self;
        let (mut sending, mut receiving) = socket.split();
        let printing = async {
            let mut next = Some(first);
            while let Some(bytes) = next {
                if output.send(bytes).await.is_err() {
                    return;
                }
                next = receive(&mut receiving).await;
            }
        };
        let typing = async {
            loop {
                let message = match timeout(KEEPALIVE, keys.recv()).await {
                    Ok(Some(text)) => typed(text),
                    Ok(None) => return,
                    Err(_) => keepalive.clone(),
                };
                if sending.send(message).await.is_err() {
                    return;
                }
            }
        };
        // Reading answers the host's pings.
        let controlling = async {
            if let Some(mut control) = control {
                while receive(&mut control).await.is_some() {}
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = printing => {}
            () = typing => {}
            () = controlling => {}
            () = output.closed() => {}
        }
    }
}
