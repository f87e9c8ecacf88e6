//! A small HTTP or HTTPS server inside a namespace, answered by a closure.

use super::TIMEOUT;
use rackd_lab::Host;
use rackd_model::{Digest, Fingerprint};
use rackd_protocol::link::trust::crypto;
use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer,
    server::WebPkiClientVerifier,
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};
use tokio_tungstenite::tungstenite::{Message, WebSocket, protocol::Role};

#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub method: String,
    pub path: String,
    /// Their names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// A status line after the version, such as `200 OK`, with any headers after
/// it; and a body.
pub type Said = (String, Value);

/// It serves until it is dropped, each connection on a thread of its own.
pub struct StandIn {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Asked) -> Said + Send + Sync>,
    tls: Mutex<Option<Arc<ServerConfig>>>,
    asked: Mutex<Vec<Asked>>,
    on_message: Mutex<Option<Reply>>,
}

type Reply = fn(&[u8]) -> Vec<u8>;

/// A CA of a server's own.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub pem: String,
}

impl Authority {
    pub fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = params.self_signed(&key).unwrap().pem();
        let issuer = Issuer::new(params, key);
        Self { issuer, pem }
    }
}

impl Asked {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub fn ok(body: Value) -> Said {
    ("200 OK".to_owned(), body)
}

pub fn status(line: &str) -> Said {
    (line.to_owned(), Value::Null)
}

impl StandIn {
    /// The status line after which a connection is a WebSocket.
    pub const UPGRADE: &str =
        "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";

    /// Answers each binary message on a WebSocket. Without this it hangs up.
    pub fn on_message(&self, reply: Reply) {
        *self.shared.on_message.lock().unwrap() = Some(reply);
    }

    /// On the loopback of `host`.
    pub fn http(host: &Host, answer: impl Fn(&Asked) -> Said + Send + Sync + 'static) -> Self {
        Self::on(host, "127.0.0.1:0", answer)
    }

    pub fn on(
        host: &Host,
        address: &str,
        answer: impl Fn(&Asked) -> Said + Send + Sync + 'static,
    ) -> Self {
        let listener = host.enter(|| TcpListener::bind(address));
        let listener = listener.unwrap().unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            answer: Box::new(answer),
            tls: Mutex::default(),
            asked: Mutex::default(),
            on_message: Mutex::default(),
        });
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || {
            while let Some(shared) = weak.upgrade() {
                let Ok((stream, _)) = listener.accept() else {
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                stream.set_read_timeout(Some(TIMEOUT)).unwrap();
                let tls = shared.tls.lock().unwrap().clone();
                thread::spawn(move || match tls {
                    None => shared.serve(stream),
                    Some(tls) => {
                        let mut stream =
                            StreamOwned::new(ServerConnection::new(tls).unwrap(), stream);
                        shared.serve(&mut stream)?;
                        stream.conn.send_close_notify();
                        stream.flush()
                    }
                });
            }
        });
        Self { url, shared }
    }

    pub fn https(host: &Host, answer: impl Fn(&Asked) -> Said + Send + Sync + 'static) -> Self {
        Self::http(host, answer).with_tls()
    }

    pub fn with_tls(mut self) -> Self {
        self.url = self.url.replace("http:", "https:");
        self.renew_certificate();
        self
    }

    /// Gives it a new self-signed one.
    pub fn renew_certificate(&self) -> Fingerprint {
        Fingerprint(Digest::of(self.show("bmc").der()))
    }

    /// Gives it a self-signed certificate for `name`, and returns that as PEM.
    pub fn certify(&self, name: &str) -> String {
        self.show(name).pem()
    }

    /// Gives it a new certificate for `name`, which `authority` has signed.
    pub fn certify_by(&self, authority: &Authority, name: &str) {
        let (params, key) = (
            CertificateParams::new([name.to_owned()]),
            KeyPair::generate(),
        );
        let key = key.unwrap();
        let certificate = params.unwrap().signed_by(&key, &authority.issuer);
        self.present(&certificate.unwrap(), &key, None);
    }

    /// Has it serve only one client, and returns that one's certificate and key as PEM.
    pub fn admit_one_client(&self) -> String {
        let make = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let (own, client) = (make("server"), make("client"));
        self.present(&own.cert, &own.signing_key, Some(&client.cert));
        client.cert.pem() + &client.signing_key.serialize_pem()
    }

    fn show(&self, name: &str) -> Certificate {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        self.present(&made.cert, &made.signing_key, None);
        made.cert
    }

    fn present(&self, certificate: &Certificate, key: &KeyPair, client: Option<&Certificate>) {
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let clients = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.der().clone()).unwrap();
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
            verifier.build().unwrap()
        });
        let config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![certificate.der().clone()], key);
        *self.shared.tls.lock().unwrap() = Some(Arc::new(config.unwrap()));
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Asked> {
        std::mem::take(&mut self.shared.asked.lock().unwrap())
    }
}

impl Shared {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let mut lines = stream.by_ref().lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut words = first.split(' ').map(str::to_owned);
        let mut asked = Asked {
            method: words.next().unwrap(),
            path: words.next().unwrap(),
            ..Asked::default()
        };
        for line in lines {
            let Some((name, value)) = line?
                .split_once(": ")
                .map(|(a, b)| (a.to_owned(), b.into()))
            else {
                break;
            };
            asked.headers.insert(name.to_lowercase(), value);
        }
        let length = asked.header("content-length").unwrap_or("0").parse();
        (stream.by_ref().take(length.unwrap())).read_to_string(&mut asked.body)?;
        self.asked.lock().unwrap().push(asked.clone());
        let (head, body) = (self.answer)(&asked);
        let (body, stream) = (body.to_string(), stream.get_mut());
        if head == StandIn::UPGRADE {
            assert_eq!(asked.header("connection"), Some("Upgrade"));
            write!(stream, "HTTP/1.1 {head}\r\n\r\n")?;
            stream.flush()?;
            let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
            let reply = *self.on_message.lock().unwrap();
            while let (Ok(Message::Binary(bytes)), Some(reply)) = (socket.read(), reply) {
                (socket.send(Message::binary(reply(&bytes)))).map_err(io::Error::other)?;
            }
            return Ok(());
        }
        let length = body.len();
        let answer = format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(answer.as_bytes())?;
        stream.flush()
    }
}
