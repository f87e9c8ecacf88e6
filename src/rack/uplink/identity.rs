//! The rack's key and certificate, and how it gets them with a join token.

use super::connection::{Connection, RegionUrl};
use crate::{
    link::{
        rack::{JOIN, Join, Joined},
        trust::JoinToken,
    },
    model::{Digest, Secret},
    rack::Rack,
};
use anyhow::{Context, Result, ensure};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};

/// Kept apart from the identity, and made before the first attempt to join, so
/// that the region can recognise an attempt whose answer was lost.
const KEY: &str = "key";
const IDENTITY: &str = "identity";

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub(super) authority: Digest,
    certificate: String,
    /// The SHA-256 of the token that was spent on it.
    token: Digest,
}

impl Rack {
    pub(super) async fn identity(&self) -> Result<Option<Identity>> {
        self.ledger.sealed(IDENTITY).await
    }

    pub(super) async fn dial_as(&self, url: &RegionUrl, identity: &Identity) -> Result<Connection> {
        let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(self.key().await?.expose().as_bytes())?;
        Connection::dial(url, identity.authority, Some((certificate, key))).await
    }

    /// The token in `join_token_file`, unless it is the one that was spent.
    pub(super) fn unspent_token(&self, identity: Option<&Identity>) -> Result<JoinToken> {
        let name = &self.settings.name;
        let advice = format!("put the token from `rackctl enlist rack {name}` in join_token_file");
        let path = self
            .settings
            .join_token_file
            .as_ref()
            .context(advice.clone())?;
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("{advice}; cannot read {}", path.display()))?;
        let token: JoinToken = text.parse().with_context(|| path.display().to_string())?;
        ensure!(
            token.rack == *name,
            "the token in {} is for rack {}; {advice}",
            path.display(),
            token.rack
        );
        ensure!(
            identity.is_none_or(|identity| identity.token != Digest::of(&token.secret.0)),
            advice
        );
        Ok(token)
    }

    pub(super) async fn join(&self, url: &RegionUrl, token: JoinToken) -> Result<Identity> {
        let key = KeyPair::from_pem(self.key().await?.expose())?;
        let request = CertificateParams::default()
            .serialize_request(&key)?
            .pem()?;
        let region = Connection::dial(url, token.authority, None).await?;
        let joined: Joined = region
            .call(
                JOIN,
                &Join {
                    rack: token.rack,
                    secret: token.secret,
                    request,
                },
            )
            .await?;
        let identity = Identity {
            authority: token.authority,
            certificate: joined.certificate,
            token: Digest::of(&token.secret.0),
        };
        self.ledger.seal(IDENTITY, identity.clone()).await?;
        tracing::info!("joined the region at {url}");
        Ok(identity)
    }

    async fn key(&self) -> Result<Secret> {
        if let Some(key) = self.ledger.sealed(KEY).await? {
            return Ok(key);
        }
        let key = Secret::new(KeyPair::generate()?.serialize_pem());
        self.ledger.seal(KEY, key.clone()).await?;
        Ok(key)
    }
}
