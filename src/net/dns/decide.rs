//! What to do about one message.

use super::{Machines, NEGATIVE_TTL, TTL, Zones, forward::Forwarding};
use crate::interfaces::Transport;
use futures_util::future::BoxFuture;
use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{DNSClass, RData, Record, RecordType},
    serialize::binary::BinDecodable,
};
use std::net::Ipv4Addr;

/// The most that crosses any usual path without fragments.
pub(super) const UDP_BYTES: u16 = 1232;
/// Aliases followed for one answer; more are a loop.
const ALIASES: usize = 8;

pub enum Decision {
    /// It is no query, and an answer could start a loop.
    Ignore,
    Reply(Vec<u8>),
    Forward(Box<Forwarding>),
    /// The region must be asked first.
    Later(BoxFuture<'static, Decision>),
}

pub fn decide(
    zones: &Zones,
    machines: &dyn Machines,
    packet: &[u8],
    client: Ipv4Addr,
    transport: Transport,
) -> Decision {
    let asked = match Header::from_bytes(packet) {
        Ok(header) if header.metadata.message_type == MessageType::Query => header.metadata,
        _ => return Decision::Ignore,
    };
    let mut reply = Message::response(asked.id, asked.op_code);
    reply.metadata = Metadata::response_from_request(&asked);
    let may_forward = !zones.forwarders.is_empty() && zones.is_inside(client);
    reply.metadata.recursion_available = may_forward;
    let Ok(request) = Message::from_vec(packet) else {
        return Decision::Reply(encode(reply, ResponseCode::FormErr, UDP_BYTES));
    };
    let room = match transport {
        Transport::Udp => request.max_payload().min(UDP_BYTES),
        Transport::Tcp => u16::MAX,
    };
    reply.edns = request.edns.as_ref().map(|theirs| {
        let mut ours = Edns::new();
        ours.set_max_payload(UDP_BYTES)
            .set_dnssec_ok(theirs.flags().dnssec_ok);
        ours
    });
    if request.queries.len() == 1 {
        reply.queries.clone_from(&request.queries);
    }
    let code = match &request.queries[..] {
        _ if request.version() > 0 => ResponseCode::BADVERS,
        _ if asked.op_code != OpCode::Query => ResponseCode::NotImp,
        [query]
            if query.query_class != DNSClass::IN
                || matches!(query.query_type, RecordType::AXFR | RecordType::IXFR) =>
        {
            ResponseCode::Refused
        }
        [query] => {
            let forwards = may_forward && asked.recursion_desired;
            match resolve(zones, machines, query.clone(), forwards, &mut reply) {
                Ok(code) => code,
                Err(query) if forwards => {
                    let forwarders = zones.forwarders.clone();
                    return Decision::Forward(Box::new(Forwarding {
                        query,
                        reply,
                        room,
                        transport,
                        forwarders,
                    }));
                }
                Err(_) if reply.answers.is_empty() => ResponseCode::Refused,
                Err(_) => ResponseCode::NoError,
            }
        }
        _ => ResponseCode::FormErr,
    };
    Decision::Reply(encode(reply, code, room))
}

/// Fills in what the site knows. The error is what remains to be asked elsewhere.
fn resolve(
    zones: &Zones,
    machines: &dyn Machines,
    mut query: Query,
    forwards: bool,
    reply: &mut Message,
) -> Result<ResponseCode, Query> {
    for _ in 0..ALIASES {
        let found = zones.find(&query.name, machines);
        let Some(found) = found.filter(|it| !(it.borrowed && forwards)) else {
            return Err(query);
        };
        reply.metadata.authoritative = true;
        // The owner is spelled as it was asked, for clients that check its case.
        let record = |data: &RData| Record::from_rdata(query.name.clone(), TTL, data.clone());
        let wanted =
            |data: &&RData| [data.record_type(), RecordType::ANY].contains(&query.query_type);
        let all = found.records.as_deref().unwrap_or_default();
        let matching: Vec<Record> = all.iter().filter(wanted).map(record).collect();
        if !matching.is_empty() {
            reply.answers.extend(matching);
            return Ok(ResponseCode::NoError);
        }
        if let [alias @ RData::CNAME(target)] = all {
            reply.answers.push(record(alias));
            query.name = target.0.clone();
            continue;
        }
        let label = query.name.iter().next().unwrap_or_default();
        let label = String::from_utf8_lossy(label).to_ascii_lowercase();
        if all.is_empty() && machines.may_exist(&label) {
            reply.metadata.authoritative = false;
            break;
        }
        reply
            .authorities
            .push(Record::from_rdata(found.zone, NEGATIVE_TTL, zones.soa()));
        return Ok(found
            .records
            .map_or(ResponseCode::NXDomain, |_| ResponseCode::NoError));
    }
    reply.answers.clear();
    Ok(ResponseCode::ServFail)
}

/// An answer that does not fit `room` is left out whole, so the client asks over TCP.
pub(super) fn encode(mut reply: Message, code: ResponseCode, room: u16) -> Vec<u8> {
    reply.metadata.response_code = code;
    let whole = reply
        .to_vec()
        .ok()
        .filter(|bytes| bytes.len() <= usize::from(room));
    whole.unwrap_or_else(|| {
        reply.metadata.truncation = true;
        (reply.answers, reply.authorities) = Default::default();
        // One question and an empty OPT are always fewer than 512 bytes.
        reply.to_vec().unwrap_or_default()
    })
}
