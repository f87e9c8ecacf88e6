//! A VM's serial port: an operation with one WebSocket for the bytes, and one that ends it.

use super::{
    Incus,
    api::{encoded, with},
};
use crate::{
    driver::Driver,
    http::Call,
    serial::{
        Opened, SerialError,
        websocket::{Stream, connect},
    },
};
use rackd_protocol::api::Power;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

#[derive(Deserialize)]
struct Reply {
    metadata: Operation,
}

#[derive(Deserialize)]
struct Operation {
    id: String,
    metadata: Sockets,
}

#[derive(Deserialize)]
struct Sockets {
    fds: Secrets,
}

#[derive(Deserialize)]
struct Secrets {
    #[serde(rename = "0")]
    data: String,
    control: String,
}

impl Incus<'_> {
    pub(crate) async fn console(&self, force: bool) -> Opened {
        if self.state().await? == Power::Off {
            return Err(SerialError::off());
        }
        let path = self.path().await? + "/console";
        let path = self.in_project(&path);
        let body = json!({ "type": "console", "force": force });
        let call = Call::json(Method::POST, &path, &body)?;
        let answer = match self.http.call(call).await {
            Err(error) if error.message.contains("already connected") => {
                return Err(SerialError::busy(&self.host.server.address));
            }
            answer => answer?,
        };
        let reply: Reply = self.http.read(&answer, "a console's operation")?;
        let (id, secrets) = (reply.metadata.id, reply.metadata.metadata.fds);
        let path = self.in_project(&format!("/operations/{}/websocket", encoded(&id)));
        let both = async {
            let control = connect(&self.http, &with(&path, "secret", &secrets.control)).await?;
            Ok::<_, SerialError>((
                control,
                connect(&self.http, &with(&path, "secret", &secrets.data)).await?,
            ))
        };
        let both = both.await;
        // The operation would wait for its sockets for ever, and hold the console.
        if both.is_err() {
            let operation = self.in_project(&format!("/operations/{}", encoded(&id)));
            self.http
                .send(Call::bare(Method::DELETE, &operation))
                .await
                .ok();
        }
        let (control, socket) = both?;
        let stream = Stream {
            socket,
            control: Some(control),
            first: Vec::new(),
            // A text message would mean the end of the input.
            typed: |text| Message::binary(text.into_bytes()),
            keepalive: Message::Ping(Default::default()),
        };
        Ok(stream.into_port(&self.http))
    }
}
