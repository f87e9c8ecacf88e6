//! A VM's first serial port, through the terminal proxy that Proxmox's own pages use.

use super::{IN_SEGMENT, Proxmox};
use crate::{
    driver::Driver,
    serial::{
        Opened, SerialError, SerialFault,
        websocket::{Stream, connect, receive},
    },
};
use futures_util::SinkExt;
use percent_encoding::utf8_percent_encode;
use rackd_protocol::api::Power;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio_tungstenite::tungstenite::Message;

#[derive(Deserialize)]
struct Proxy {
    user: String,
    ticket: String,
    /// A number or a string, by release.
    port: Value,
}

impl Proxmox<'_> {
    pub(crate) async fn console(&self) -> Opened {
        if self.state().await? == Power::Off {
            return Err(SerialError::off());
        }
        let vm = self.vm().await?;
        if self.config(vm).await?.get("serial0") != "socket" {
            let message = "its VM has no serial port that Proxmox can open; set serial0 to socket";
            return Err(SerialError::new(SerialFault::Lasting, message));
        }
        let form = vec![("serial".to_owned(), "serial0".to_owned())];
        let proxy: Proxy = (self.call(Method::POST, &vm.path("/termproxy"), form)).await?;
        let port = proxy.port.to_string();
        let path = format!(
            "/api2/json{}?port={}&vncticket={}",
            vm.path("/vncwebsocket"),
            utf8_percent_encode(port.trim_matches('"'), IN_SEGMENT),
            utf8_percent_encode(&proxy.ticket, IN_SEGMENT)
        );
        let mut socket = connect(&self.http, &path).await?;
        let login = format!("{}:{}\n", proxy.user, proxy.ticket);
        // A failure shows as no answer.
        socket.send(Message::binary(login.into_bytes())).await.ok();
        let answer = receive(&mut socket).await.unwrap_or_default();
        let Some(first) = answer.strip_prefix(b"OK") else {
            let message = format!(
                "the terminal proxy of {} refused the token, as older releases do with any; \
                 upgrade Proxmox, and grant VM.Console to the token",
                self.http.server.address
            );
            return Err(SerialError::new(SerialFault::Lasting, message));
        };
        let stream = Stream {
            socket,
            control: None,
            first: first.to_vec(),
            typed: |text| Message::binary(format!("0:{}:{text}", text.len()).into_bytes()),
            keepalive: Message::binary(b"2".to_vec()),
        };
        Ok(stream.into_port(&self.http))
    }
}
