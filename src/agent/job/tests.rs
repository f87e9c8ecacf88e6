//! Jobs against a scripted rack.

mod disks;

use super::{fetch::Download, *};
use rackd_model::{Arch, Cpu, Firmware, System};
use rackd_protocol::link::{
    agent::Order,
    agent_tls::{Endpoint, Key},
};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
};

/// Gives each connection the next answer, as it stands, and passes on the requests.
pub(crate) fn scripted(answers: Vec<String>) -> (Endpoint, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    let (sender, requests) = mpsc::channel();
    let own = Key::from_seed(rackd_model::Digest([7; 32]));
    let (key, tls) = (own.digest(), Arc::new(own.server()));
    std::thread::spawn(move || {
        for (answer, stream) in answers.into_iter().zip(listener.incoming()) {
            let server = rustls::ServerConnection::new(tls.clone()).unwrap();
            let stream = rustls::StreamOwned::new(server, stream.unwrap());
            let (mut stream, mut request) = (BufReader::new(stream), String::new());
            while stream
                .read_line(&mut request)
                .is_ok_and(|length| length > 2)
            {}
            if request.is_empty() {
                return;
            }
            let mut lengths = request
                .lines()
                .filter_map(|it| it.strip_prefix("content-length: "));
            let length = lengths.next().map_or(0, |it| it.parse().unwrap());
            stream
                .by_ref()
                .take(length)
                .read_to_string(&mut request)
                .unwrap();
            sender.send(request).unwrap();
            // The agent hangs up on an answer that is too long.
            stream.get_mut().write_all(answer.as_bytes()).ok();
        }
    });
    (Endpoint { address, key }, requests)
}

pub(crate) fn answer(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn machine(disks: Vec<Disk>) -> Inventory {
    Inventory {
        arch: Arch::Amd64,
        firmware: Firmware::Bios,
        secure_boot: false,
        tpm: None,
        cpu: Cpu::default(),
        memory_bytes: 0,
        disks,
        nics: Vec::new(),
        system: System::default(),
        sbat_level: Default::default(),
        memory_modules: Vec::new(),
        pci: Vec::new(),
        bios: None,
        bmc: None,
    }
}

#[test]
fn a_broken_download_goes_on_by_range_until_it_is_refused() {
    let cut = |status, body: &str| answer(status, body).replace("lost", "");
    let answers = vec![
        cut(200, "onelost"),
        answer(503, "starting"),
        cut(206, "twolost"),
        answer(403, "aborted"),
    ];
    let (address, requests) = scripted(answers);
    let (url, meter, mut got) = (address.url("secret"), Meter::default(), Vec::new());
    let error = Download::new(&url, 9, &meter)
        .read_to_end(&mut got)
        .unwrap_err();
    assert_eq!(error.to_string(), "the rack answers 403 Forbidden: aborted");
    assert_eq!(got, b"onetwo");
    let range = |it: String| Some(it.split_once("bytes=")?.1[..2].to_owned());
    let ranges: Vec<_> = requests
        .try_iter()
        .map(|it| range(it).unwrap_or_default())
        .collect();
    assert_eq!(ranges, ["", "3-", "3-", "6-"]);
}

/// One attempt, whose job lasts until it is stopped. Gives the requests too.
async fn attempt_with(answers: Vec<String>) -> (Ending, Vec<String>, bool) {
    let (address, requests) = scripted(answers);
    let (mac, grant, id) = (Mac([2, 0, 0, 0, 0, 1]), Id::random(), Id::random());
    let (began, work) = mpsc::channel();
    let act = move |_, meter: &Meter| {
        began.send(()).unwrap();
        loop {
            meter.check()?;
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let (rack, attempt) = (Rack::new(address), Attempt { mac, grant, id });
    let ending = converse(&rack, attempt, || Ok(machine(Vec::new())), act, &mut |_| {}).await;
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.iter().all(|it| it.contains(&id.to_string())));
    (ending.unwrap(), requests, work.try_recv().is_ok())
}

#[tokio::test]
async fn a_refused_claim_starts_no_job() {
    let (ending, requests, worked) = attempt_with(vec![answer(403, "expired")]).await;
    assert!(matches!(ending.answer, Err(Failure::Refused(_))));
    assert_eq!((requests.len(), worked), (1, false));
}

#[tokio::test]
async fn an_outage_is_waited_out_with_one_attempt_and_a_refusal_stops_the_job() {
    let job = answer(200, r#"{"do":"erase","disks":[],"how":"quick"}"#);
    let orders = answer(200, r#"{"rack":"dc0","message":"","order":{"do":"wait"}}"#);
    let (silence, aborted) = (String::new, answer(403, "aborted"));
    let answers = vec![silence(), job, silence(), aborted, answer(503, ""), orders];
    let (ending, requests, worked) = attempt_with(answers).await;
    let paths = requests.iter().map(|it| it.split(' ').nth(1).unwrap());
    let twice = [CLAIM_PATH, PROGRESS_PATH, FINISH_PATH].map(|path| [path; 2]);
    assert_eq!(paths.collect::<Vec<_>>(), twice.concat());
    assert!(worked && requests[5].contains("stopped, as the rack refuses: aborted"));
    assert_eq!(ending.answer.unwrap().order, Order::Wait);
}
