//! What became of one message.

use hickory_proto::{
    op::{Header, ResponseCode},
    serialize::binary::BinDecodable,
};
use rackd_metrics::labelled;

pub enum Outcome {
    Ignored,
    /// From what the site knows.
    Answered(ResponseCode),
    Forwarded(ResponseCode),
    /// Only the region knows the name, and it did not answer.
    RegionAway,
    /// Too many questions were waiting already.
    Busy,
}

labelled!(Outcome {
    Self::Answered(ResponseCode::NoError) => "answered",
    Self::Answered(ResponseCode::NXDomain) => "no_such_name",
    Self::Answered(ResponseCode::FormErr) => "malformed",
    Self::Answered(ResponseCode::ServFail) => "alias_loop",
    Self::Answered(_) => "refused",
    Self::Forwarded(ResponseCode::ServFail) => "forward_failed",
    Self::Forwarded(_) => "forwarded",
    Self::RegionAway => "region_away",
    Self::Busy => "busy",
    Self::Ignored => "ignored",
});

/// The code in the header of one of this server's replies.
pub(super) fn code(reply: &[u8]) -> ResponseCode {
    let header = Header::from_bytes(reply);
    header.map_or(ResponseCode::ServFail, |it| it.metadata.response_code)
}
