//! Seals secrets with a key that is kept outside the database, so that a copy
//! of the database alone gives none away.

use anyhow::{Context, anyhow};
use rackd_model::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use std::{io::ErrorKind, path::Path};

pub struct Vault(LessSafeKey, Vec<u8>);

impl Vault {
    pub const KEY_BYTES: usize = 32;

    /// Reads the key, or makes one if nothing has been sealed yet.
    pub fn open(path: &Path, in_use: bool) -> anyhow::Result<Self> {
        let key = match super::read_bytes(path, Self::KEY_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound && !in_use => {
                let key: [u8; Self::KEY_BYTES] = rand::random();
                super::write_private(path, &key).map(|()| key.to_vec())
            }
            read => read,
        };
        let shown = path.display();
        let unusable = || format!("cannot use the key {shown}, which unseals the secrets");
        let key = key.with_context(unusable)?;
        let unbound = UnboundKey::new(&CHACHA20_POLY1305, &key)
            .map_err(|_| anyhow!("{shown} is not a 32-byte key"))?;
        Ok(Self(LessSafeKey::new(unbound), key))
    }

    /// For a backup.
    pub fn key(&self) -> &[u8] {
        &self.1
    }

    /// The result opens only under the same `name`.
    pub fn seal(&self, name: &str, secret: &Secret) -> anyhow::Result<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut text = secret.expose().as_bytes().to_vec();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0
            .seal_in_place_append_tag(unique, Aad::from(name), &mut text)
            .map_err(|_| anyhow!("cannot seal {name}"))?;
        Ok([&nonce[..], &text].concat())
    }

    pub fn unseal(&self, name: &str, sealed: &[u8]) -> anyhow::Result<Secret> {
        let open = || {
            let (nonce, text) = sealed.split_first_chunk()?;
            let mut text = text.to_vec();
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let plain = self.0.open_in_place(nonce, Aad::from(name), &mut text);
            Some(Secret::new(std::str::from_utf8(plain.ok()?).ok()?))
        };
        open()
            .with_context(|| format!("cannot unseal {name}: the key is not the one that sealed it"))
    }
}
