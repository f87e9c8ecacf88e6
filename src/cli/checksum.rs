//! `--checksum`: a digest, or a vendor's list of them.

use super::source::Source;
use anyhow::{Context as _, Result, ensure};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN, SHA512, SHA512_OUTPUT_LEN};
use std::{
    cell::RefCell,
    io::{self, Read},
    str::FromStr,
};

/// Debian's list for all its installer's files has a tenth of this.
const LIST_BYTES: u64 = 1 << 20;
const SIGNED: &str = "-----BEGIN PGP SIGNED MESSAGE-----";
const SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";

#[derive(Clone, Debug)]
pub enum Checksum {
    Digest(Vec<u8>),
    List(Source),
}

impl FromStr for Checksum {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_tag = |tag: &str| ["sha256", "sha512"].contains(&&*tag.to_ascii_lowercase());
        let tagged = text.trim().split_once([':', '=']);
        let bare = tagged
            .filter(|it| is_tag(it.0))
            .map_or(text, |it| it.1)
            .trim();
        // A whole line of a list may have been pasted.
        if let Some(entry) = Entry::parse(bare) {
            return Ok(Self::Digest(entry.digest));
        }
        ensure!(
            bare.len() < 32 || !bare.chars().all(|it| it.is_ascii_hexdigit()),
            "it has {} digits: give a SHA-256, which has 64, or a SHA-512, which has 128",
            bare.len()
        );
        text.parse().map(Self::List)
    }
}

fn digest(text: &str) -> Option<Vec<u8>> {
    let digest = hex::decode(text).ok()?;
    (matches!(digest.len(), SHA256_OUTPUT_LEN | SHA512_OUTPUT_LEN)).then_some(digest)
}

#[derive(Debug, PartialEq)]
struct Entry {
    /// Without its folders. A digest that stands alone has none.
    name: Option<String>,
    digest: Vec<u8>,
}

impl Entry {
    /// `SHA256 (NAME) = HEX`, as BSD and OpenSSL write it, or GNU's `HEX  NAME`.
    fn parse(line: &str) -> Option<Self> {
        let line = line.trim().trim_start_matches('\\');
        let tagged = || {
            let (algorithm, rest) = line.split_once('(')?;
            let (name, hex) = rest.rsplit_once('=')?;
            let known = ["SHA256", "SHA512", "SHA2-256", "SHA2-512"].contains(&algorithm.trim());
            known.then_some((hex.trim(), name.trim_end().strip_suffix(')')?))
        };
        let plain = || line.split_once([' ', '\t']).unwrap_or((line, ""));
        let (hex, path) = tagged().unwrap_or_else(plain);
        let name = path.trim().trim_start_matches('*').rsplit('/').next()?;
        Some(Self {
            name: (!matches!(name, "" | "-")).then(|| name.to_owned()),
            digest: digest(hex)?,
        })
    }
}

/// Of a clear-signed list, only the signed part counts. Its signature is not verified.
fn entries(list: &[u8]) -> Vec<Entry> {
    let text = rackd_table::to_text(list);
    let signed = text.split_once(SIGNED).map_or(&*text, |(_, rest)| rest);
    let signed = signed.split(SIGNATURE).next().unwrap_or_default();
    let lines = signed.split(['\r', '\n']);
    lines.filter_map(Entry::parse).collect()
}

/// All that the operator gave. With any, every file must match.
pub(crate) struct Checksums {
    entries: Vec<Entry>,
    /// The digests that were given alone, and that no file has had yet.
    unmatched: RefCell<Vec<Vec<u8>>>,
}

impl Checksums {
    pub(crate) fn fetch(given: &[Checksum]) -> Result<Self> {
        let mut all = Vec::new();
        for checksum in given {
            match checksum.clone() {
                Checksum::Digest(digest) => all.push(Entry { name: None, digest }),
                Checksum::List(source) => all.extend(
                    list(&source).with_context(|| format!("cannot use --checksum {source}"))?,
                ),
            }
        }
        Ok(Self::new(all))
    }

    fn new(entries: Vec<Entry>) -> Self {
        let alone = entries.iter().filter(|it| it.name.is_none());
        let unmatched = RefCell::new(alone.map(|it| it.digest.clone()).collect());
        Self { entries, unmatched }
    }

    /// Call it after the last file, so that no digest goes unused.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.unmatched.borrow().first() {
            Some(digest) => anyhow::bail!(
                "no file has the --checksum {}: correct it, or leave it out",
                hex::encode(digest)
            ),
            None => Ok(()),
        }
    }

    pub(crate) fn watch<R>(&self, stream: R) -> Hashed<R> {
        let mut algorithms = vec![&SHA256, &SHA512];
        algorithms
            .retain(|used| (self.entries.iter()).any(|it| it.digest.len() == used.output_len()));
        let hashes = algorithms.into_iter().map(Context::new).collect();
        Hashed { stream, hashes }
    }

    /// Reads what is left of the file, and returns words for how it was checked.
    /// A file that a list names must match that line.
    /// One that was renamed may match any line.
    pub(crate) fn verify(
        &self,
        source: &Source,
        mut file: Hashed<impl Read>,
    ) -> Result<Option<String>> {
        if self.entries.is_empty() {
            let unchecked = "the download is unchecked: --checksum would verify it";
            return Ok(matches!(source, Source::Url(_)).then(|| unchecked.to_owned()));
        }
        io::copy(&mut file, &mut io::sink())?;
        let real: Vec<_> = file.hashes.into_iter().map(Context::finish).collect();
        let name = source.file_name();
        let is_named = |it: &&Entry| it.name.as_ref() == Some(&name);
        let named = self.entries.iter().find(is_named);
        let counts = |it: &&Entry| named.is_none() || is_named(it);
        let is_real = |digest: &[u8]| real.iter().any(|it| it.as_ref() == digest);
        let matches = |entry: &&Entry| is_real(&entry.digest);
        let mut unmatched = self.unmatched.borrow_mut();
        unmatched.retain(|digest| !is_real(digest));
        let algorithm = |digest: &[u8]| format!("SHA-{}", digest.len() * 8);
        if let Some(entry) = self.entries.iter().filter(counts).find(matches) {
            let of = entry.name.as_ref().map(|name| format!(" of {name}"));
            let (algorithm, of) = (algorithm(&entry.digest), of.unwrap_or_default());
            return Ok(Some(format!("it matches the {algorithm}{of}")));
        }
        let lone = unmatched.first().filter(|_| self.entries.len() == 1);
        let wanted = named.map(|it| &it.digest).or(lone);
        let length = wanted.unwrap_or(&self.entries[0].digest).len();
        let mut real = real.iter().map(AsRef::as_ref);
        let real: &[u8] = real
            .find(|it: &&[u8]| it.len() == length)
            .unwrap_or_default();
        let (algorithm, real) = (algorithm(real), hex::encode(real));
        anyhow::bail!(match wanted.map(hex::encode) {
            Some(wanted) => format!(
                "its {algorithm} is {real}, and --checksum gives {wanted}: download it again, \
                 or give the checksum of this release and this file"
            ),
            None => format!(
                "no --checksum names {name}, or has its {algorithm} {real}: give the list that \
                 was published with it, or a further --checksum with its digest"
            ),
        })
    }
}

fn list(source: &Source) -> Result<Vec<Entry>> {
    let mut bytes = Vec::new();
    let (stream, _) = source.open()?;
    stream.take(LIST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LIST_BYTES,
        "it is over the limit of {} MiB: give a list of digests",
        LIST_BYTES >> 20
    );
    super::kernel::refuse_page(&bytes)?;
    let entries = entries(&bytes);
    ensure!(
        !entries.is_empty(),
        "it holds no SHA-256 or SHA-512: give a list like SHA256SUMS; an MD5 or SHA-1, or a signature alone, will not do"
    );
    Ok(entries)
}

/// A stream, and the digests of what has been read from it.
pub(crate) struct Hashed<R> {
    stream: R,
    hashes: Vec<Context>,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        (self.hashes.iter_mut()).for_each(|hash| hash.update(&buffer[..length]));
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn sum(text: &str) -> String {
        hex::encode(ring::digest::digest(&SHA256, text.as_bytes()))
    }

    fn verify(list: &str, source: &str, content: &str) -> Result<Option<String>> {
        let sums = Checksums::new(entries(list.as_bytes()));
        let said = sums.verify(&source.parse()?, sums.watch(content.as_bytes()))?;
        sums.finish().map(|()| said)
    }

    #[test]
    fn a_listed_file_must_match_its_own_line_and_a_renamed_one_any() {
        let list = format!("{}  ./a/linux\n{}  ./b/linux\n", sum("a"), sum("b"));
        let list = format!("{list}{} *other+1\n", sum("c"));
        verify(&list, "https://host/b/linux?key=1", "b").unwrap();
        verify(&list, "linux", "c").unwrap_err();
        verify(&list, "https://host/other%2B1", "a").unwrap_err();
        verify(&list, "renamed", "d").unwrap_err();
        let said = verify(&list, "renamed", "c").unwrap();
        assert_eq!(said.unwrap(), "it matches the SHA-256 of other+1");
    }

    #[test]
    fn a_digest_beside_a_list_must_agree_with_it() {
        let both = |alone| format!("{}  linux\n{}", sum("a"), sum(alone));
        verify(&both("a"), "linux", "a").unwrap();
        verify(&both("d"), "linux", "a").unwrap_err();
        verify(&both("d"), "linux", "d").unwrap_err();
    }

    #[test]
    fn a_digest_may_be_typed_with_its_algorithm_or_its_file() {
        for form in [
            " @",
            "sha256:@",
            "SHA256:@",
            "sha256=@",
            "@  a",
            "SHA256 (a) = @",
        ] {
            let given = form.replace('@', &sum("a")).parse().unwrap();
            assert!(matches!(given, Checksum::Digest(it) if hex::encode(&it) == sum("a")));
        }
    }

    #[test]
    fn only_the_signed_part_of_a_list_counts() {
        let line = |it| format!("SHA256 ({it}) = {}\n", sum(it));
        let (before, inside, after) = (line("before"), line("inside"), line("after"));
        let list = format!(
            "{before}{SIGNED}\nHash: SHA256\n\n# inside: 6 bytes\n{inside}{SIGNATURE}\n{after}"
        );
        assert_eq!(entries(list.as_bytes()), entries(inside.as_bytes()));
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(200))]
        #[test]
        fn every_form_of_a_line_gives_the_same_entry(
            name in "[a-z][a-z ()=.é]{0,9}[a-z]",
            digest in prop_oneof![prop::collection::vec(any::<u8>(), 32), prop::collection::vec(any::<u8>(), 64)],
            end in "\n|\r\n|\r| \n\n|",
        ) {
            let (hex, bits) = (hex::encode(&digest), digest.len() * 8);
            let expected = [Entry { name: Some(name.clone()), digest }];
            for line in [
                format!("{hex}  {name}{end}"),
                format!("\u{feff}{} *./{name}{end}", hex.to_uppercase()),
                format!("SHA{bits} ({name}) = {hex}{end}"),
                format!("SHA2-{bits}({name})= {hex}{end}"),
            ] {
                prop_assert_eq!(&entries(line.as_bytes()), &expected);
                let marked = "\u{feff}".encode_utf16().chain(line.trim_start_matches('\u{feff}').encode_utf16());
                let wide: Vec<u8> = marked.flat_map(u16::to_le_bytes).collect();
                prop_assert_eq!(&entries(&wide), &expected);
            }
        }
    }
}
