//! Opens a backup, whether or not it is encrypted with age.

use super::read_text;
use age::{Callbacks, DecryptError, Decryptor, IdentityFile, secrecy::SecretString};
use anyhow::{Context, Result, bail};
use console::Term;
use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    path::Path,
    sync::{Arc, OnceLock},
};

const MAGIC: &[u8] = b"age-encryption.org/";
/// Far more than the largest RSA key, or a file of age keys.
const IDENTITY_BYTES: usize = 1 << 20;

/// The private keys in one file.
pub struct Identity(Vec<Box<dyn age::Identity>>);

impl Identity {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let text =
            read_text(path, IDENTITY_BYTES).with_context(|| format!("cannot read {shown}"))?;
        let wrong =
            || format!("{shown} holds no age key, and no Ed25519 or RSA private key for SSH");
        if text.contains("PRIVATE KEY") {
            let text = text.trim().replace('\r', "") + "\n";
            let key = age::ssh::Identity::from_buffer(text.as_bytes(), Some(shown.to_string()));
            let key = key
                .ok()
                .filter(|it| !matches!(it, age::ssh::Identity::Unsupported(_)));
            let key = key.with_context(wrong)?.with_callbacks(Prompt::default());
            return Ok(Self(vec![Box::new(key)]));
        }
        let file = IdentityFile::from_buffer(text.as_bytes()).ok();
        let keys = file.and_then(|file| file.into_identities().ok());
        let keys = keys.with_context(wrong)?.into_iter();
        Ok(Self(
            keys.map(|key| -> Box<dyn age::Identity> { key }).collect(),
        ))
    }
}

/// Whether the file begins as a backup does, encrypted or not.
pub fn looks_like_backup(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && (start == MAGIC || start.starts_with(super::archive::MAGIC.as_bytes()))
}

/// Reads from the start.
pub fn open<'a>(mut file: &'a File, identity: Option<&Identity>) -> Result<Box<dyn BufRead + 'a>> {
    file.rewind()?;
    let mut reader = BufReader::new(file);
    if !reader.fill_buf()?.starts_with(MAGIC) {
        return Ok(Box::new(reader));
    }
    let Some(Identity(keys)) = identity else {
        bail!("it is encrypted; give one of its private keys with --identity FILE");
    };
    let decryptor = Decryptor::new_buffered(reader).context("it is cut short, or damaged")?;
    match decryptor.decrypt(keys.iter().map(AsRef::as_ref)) {
        Ok(plain) => Ok(Box::new(BufReader::new(plain))),
        Err(DecryptError::NoMatchingKeys) => {
            bail!("it is encrypted to other keys, or that one needs a terminal for its passphrase")
        }
        Err(DecryptError::KeyDecryptionFailed) => bail!("the key's passphrase is wrong"),
        Err(error) => Err(error).context("it is damaged"),
    }
}

/// Asks once for the passphrase of an SSH key, though a backup is read twice.
#[derive(Clone, Default)]
struct Prompt(Arc<OnceLock<Option<SecretString>>>);

impl Callbacks for Prompt {
    fn display_message(&self, _: &str) {}

    fn confirm(&self, _: &str, _: &str, _: Option<&str>) -> Option<bool> {
        None
    }

    fn request_public_string(&self, _: &str) -> Option<String> {
        None
    }

    fn request_passphrase(&self, description: &str) -> Option<SecretString> {
        let ask = || {
            let terminal = Some(Term::stderr()).filter(Term::is_term)?;
            terminal.write_str(&format!("{description}: ")).ok()?;
            Some(terminal.read_secure_line().ok()?.into())
        };
        self.0.get_or_init(ask).clone()
    }
}
