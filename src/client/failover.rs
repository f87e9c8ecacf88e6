//! Moves between the processes of one region. A request goes to another only
//! where that cannot make a change twice: it was never sent, or it only reads.

use super::{Client, Result, exchange::Upload};
use bytes::Bytes;
use rackd_protocol::api::{Code, Error};
use reqwest::Method;
use std::{
    io::Write,
    sync::atomic::{AtomicUsize, Ordering},
};

/// Needs the least role, and the database to check the token.
const PROBE: &str = "/v1/ca";

pub(crate) struct Failure {
    pub error: Error,
    /// Whether the request may have reached a daemon.
    pub sent: bool,
}

/// Which process answered last, counted from 1.
#[derive(Default)]
pub(crate) struct Preferred(AtomicUsize);

impl Client {
    /// The body of a good answer goes to `sink`, if there is one.
    pub(super) fn anywhere(
        &self,
        method: &Method,
        path: &str,
        mut upload: Option<Upload<'_>>,
        mut sink: Option<&mut dyn Write>,
    ) -> Result<Bytes> {
        let repeatable = method == Method::GET && sink.is_none();
        let preferred = || self.preferred.0.load(Ordering::Relaxed);
        // One that has lost its database would take a change only to refuse it.
        if !repeatable && self.endpoints.len() > 1 && preferred() == 0 {
            self.anywhere(&Method::GET, PROBE, None, None)?;
        }
        let (first, mut errors) = (preferred().saturating_sub(1), Vec::<Error>::new());
        for turn in 0..self.endpoints.len() {
            let index = (first + turn) % self.endpoints.len();
            let one = Self {
                endpoint: self.endpoints[index].clone(),
                ..self.clone()
            };
            let sink = sink.as_mut().map(|sink| &mut **sink as &mut dyn Write);
            match one.attempt(method, path, upload.as_mut(), sink) {
                Ok(body) => {
                    self.preferred.0.store(index + 1, Ordering::Relaxed);
                    return Ok(body);
                }
                Err(Failure { error, sent }) => {
                    if sent && !(repeatable && error.code == Code::Unavailable) {
                        return Err(error);
                    }
                    if errors.iter().all(|seen| seen.message != error.message) {
                        errors.push(error);
                    }
                }
            }
        }
        let joined = errors.into_iter().reduce(|mut all, next| {
            all.message = format!("{}\n{}", all.message, next.message);
            all
        });
        Err(joined.unwrap_or_else(|| Error::invalid("no daemon is named")))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::endpoint::Endpoint, *};
    use std::{
        io::{BufRead, BufReader},
        os::unix::net::UnixListener,
        path::PathBuf,
        sync::mpsc,
    };

    /// Answers the probe, and hangs up on all else if it is `dying`.
    fn daemon(path: PathBuf, dying: bool, log: mpsc::Sender<(bool, String)>) -> Endpoint {
        let listener = UnixListener::bind(&path).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let probe = head[0].contains(PROBE);
                if !probe {
                    log.send((dying, head[0].replace(" HTTP/1.1", ""))).unwrap();
                }
                if probe || !dying {
                    let answer = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n7";
                    stream.write_all(answer).unwrap();
                }
            }
        });
        Endpoint::Socket(path)
    }

    #[test]
    fn a_read_is_repeated_elsewhere_and_a_change_that_was_sent_is_not() {
        let (folder, (log, heard)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let dying = daemon(folder.path().join("dying"), true, log.clone());
        let sound = daemon(folder.path().join("sound"), false, log);
        let client = Client::of(
            Endpoint::Socket(folder.path().join("dead")),
            vec![dying, sound],
        );

        let doubt = client.bare::<u8>(Method::POST, "/change").unwrap_err();
        assert!(
            doubt.message.contains("whether anything was changed"),
            "{doubt}"
        );
        assert_eq!(client.get::<u8>("/read").unwrap(), 7);
        assert_eq!(client.bare::<u8>(Method::POST, "/next").unwrap(), 7);
        let expected = [
            (true, "POST /change"),
            (true, "GET /read"),
            (false, "GET /read"),
            (false, "POST /next"),
        ];
        let expected = expected.map(|(dying, line)| (dying, line.to_owned()));
        assert_eq!(Vec::from_iter(heard.try_iter()), expected);
    }
}
