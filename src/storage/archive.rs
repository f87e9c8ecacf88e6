//! The frame of a backup: a line with the version, pieces that each have a kind
//! and a length, and last the SHA-256 of all that came before.

use ring::digest::{Context, SHA256};
use std::io::{self, BufRead, ErrorKind, Read, Write};

pub(super) const MAGIC: &str = "rackd backup ";
const VERSION: u32 = 1;
const END: u8 = b'.';
/// Holds the reason why the writer gave up.
const FAILURE: u8 = b'!';
/// More than the largest record, which is a site of 64 MiB escaped twice.
const PIECE_BYTES: u32 = 512 << 20;

pub struct Writer<W> {
    to: W,
    hash: Context,
}

impl<W: Write> Writer<W> {
    pub fn new(to: W) -> io::Result<Self> {
        let hash = Context::new(&SHA256);
        let mut writer = Self { to, hash };
        writer.write(format!("{MAGIC}{VERSION}\n").as_bytes())?;
        Ok(writer)
    }

    /// `kind` is a letter.
    pub fn put(&mut self, kind: u8, piece: &[u8]) -> io::Result<()> {
        let length = u32::try_from(piece.len())
            .ok()
            .filter(|length| *length <= PIECE_BYTES)
            .ok_or_else(|| io::Error::other("a record is too large for a backup"))?;
        self.write(&[kind])?;
        self.write(&length.to_be_bytes())?;
        self.write(piece)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let digest = self.hash.clone().finish();
        self.put(END, digest.as_ref())?;
        self.to.flush()
    }

    /// Ends it so that its reader fails, with this reason.
    pub fn abandon(mut self, reason: &str) -> io::Result<()> {
        self.put(FAILURE, reason.as_bytes())?;
        self.to.flush()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.to.write_all(bytes)
    }
}

pub struct Reader<R> {
    from: R,
    hash: Context,
}

fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.into())
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut from: R) -> io::Result<Self> {
        let mut line = Vec::new();
        (&mut from).take(32).read_until(b'\n', &mut line)?;
        let version = str::from_utf8(&line)
            .ok()
            .and_then(|line| line.strip_prefix(MAGIC)?.strip_suffix('\n')?.parse().ok());
        match version {
            Some(VERSION) => {}
            Some(other) => {
                return Err(refusal(format!(
                    "it is a backup of version {other}, and this release reads {VERSION}; use the release that wrote it"
                )));
            }
            None => return Err(refusal("it is not a file from `rackctl backup`")),
        }
        let mut hash = Context::new(&SHA256);
        hash.update(&line);
        Ok(Self { from, hash })
    }

    /// `None` at the end, once the checksum has been found right.
    pub fn piece(&mut self) -> io::Result<Option<(u8, Vec<u8>)>> {
        let damaged = || refusal("it is damaged, so that its checksum is wrong");
        let expected = self.hash.clone();
        let kind = self.take(1)?[0];
        let length = (self.take(4)?.into_iter()).fold(0, |sum, byte| sum << 8 | u32::from(byte));
        if length > PIECE_BYTES {
            return Err(damaged());
        }
        let piece = self.take(length)?;
        match kind {
            END if piece != expected.finish().as_ref() => Err(damaged()),
            END if !self.from.fill_buf()?.is_empty() => Err(refusal("something follows its end")),
            END => Ok(None),
            FAILURE => {
                let reason = rackd_model::printable(&String::from_utf8_lossy(&piece), 500);
                Err(refusal(format!("the region could not finish it: {reason}")))
            }
            _ => Ok(Some((kind, piece))),
        }
    }

    /// Reads on to the end, only to see that it is whole.
    pub fn verify(mut self) -> io::Result<()> {
        while self.piece()?.is_some() {}
        Ok(())
    }

    fn take(&mut self, length: u32) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = (&mut self.from)
            .take(length.into())
            .read_to_end(&mut bytes)?;
        if read < length as usize {
            return Err(refusal("it is cut short, or damaged"));
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verify(bytes: &[u8]) -> io::Result<()> {
        Reader::new(bytes)?.verify()
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let mut whole = Vec::new();
        let mut writer = Writer::new(&mut whole).unwrap();
        writer.put(b'a', b"first").unwrap();
        writer.put(b'b', b"").unwrap();
        writer.finish().unwrap();
        let mut reader = Reader::new(&whole[..]).unwrap();
        assert_eq!(reader.piece().unwrap(), Some((b'a', b"first".to_vec())));
        assert_eq!(reader.piece().unwrap(), Some((b'b', Vec::new())));
        assert_eq!(reader.piece().unwrap(), None);

        for place in 0..whole.len() {
            assert!(verify(&whole[..place]).is_err(), "cut at {place}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[place] ^= 1 << bit;
                assert!(verify(&flipped).is_err(), "bit {bit} of byte {place}");
            }
        }
        assert!(verify(&[&whole[..], b"x"].concat()).is_err());
        let newer = verify(b"rackd backup 2\n").unwrap_err();
        assert!(newer.to_string().contains("version 2"), "{newer}");
    }
}
