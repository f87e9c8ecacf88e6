//! The rack's key and certificate, how it gets them with a join token, and how
//! it renews them.

use super::{
    Uplink,
    connection::{Connection, Purpose, RegionUrl},
};
use anyhow::{Context, Result, ensure};
use rackd_model::{Digest, Secret, Time};
use rackd_protocol::link::{
    rack::{JOIN, Join, Joined, RENEW},
    trust::JoinToken,
};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Kept apart from the identity, and made before the first attempt to join, so
/// that the region can recognise an attempt whose answer was lost.
const JOINING: &str = "joining";
const IDENTITY: &str = "identity";
/// Where an identity without a key of its own has it.
const FIRST_KEY: &str = "key";
/// How often the region is asked whether a new certificate is due.
const ASK_INTERVAL: Duration = Duration::from_secs(3600);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(super) authority: Digest,
    certificate: String,
    #[serde(default)]
    key: Option<Secret>,
    /// The SHA-256 of the token that was spent on it.
    token: Digest,
}

/// A token is one short line.
const TOKEN_FILE_BYTES: usize = 4 << 10;

impl Uplink {
    pub(super) async fn identity(&self) -> Result<Option<Identity>> {
        self.ledger.sealed(IDENTITY).await
    }

    pub(super) async fn dial_as(
        &self,
        url: &RegionUrl,
        identity: &Identity,
        purpose: Purpose,
    ) -> Result<Connection> {
        let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes())?;
        let key = match identity.key.clone() {
            Some(key) => key,
            None => (self.ledger.sealed(FIRST_KEY).await?).context("the rack has lost its key")?,
        };
        let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())?;
        Connection::dial(url, identity.authority, Some((certificate, key)), purpose).await
    }

    /// The token in `join_token_file`, unless it is the one that was spent.
    pub(super) fn unspent_token(&self, identity: Option<&Identity>) -> Result<JoinToken> {
        let name = &self.settings.name;
        let advice = format!("put the token from `rackctl enlist rack {name}` in join_token_file");
        let path = self.settings.join_token_file.as_ref();
        let path = path.context(advice.clone())?;
        let text = rackd_storage::read_text(path, TOKEN_FILE_BYTES)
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
        let key = self.joining_key(Digest::of(&token.secret.0)).await?;
        let join = Join {
            rack: token.rack,
            secret: token.secret,
            request: request_for(&key)?,
        };
        let region = Connection::dial(url, token.authority, None, Purpose::Calls).await?;
        let joined: Joined = region.call(JOIN, &join).await?;
        let identity = Identity {
            authority: token.authority,
            certificate: joined.certificate,
            key: Some(key),
            token: Digest::of(&token.secret.0),
        };
        self.ledger.seal(IDENTITY, identity.clone()).await?;
        tracing::info!("joined the region at {url}");
        Ok(identity)
    }

    /// Each token gets a new key, since the last may be why the rack was removed.
    async fn joining_key(&self, token: Digest) -> Result<Secret> {
        match self.ledger.sealed::<(Digest, Secret)>(JOINING).await? {
            Some((made_for, key)) if made_for == token => Ok(key),
            _ => {
                let key = new_key()?;
                self.ledger.seal(JOINING, (token, key.clone())).await?;
                Ok(key)
            }
        }
    }

    /// Ends once a new key and its certificate are stored. The old ones count
    /// until the new ones are first used.
    pub(super) async fn until_renewed(&self, region: &Connection, identity: &Identity) {
        let mut asked: Option<Time> = None;
        loop {
            // By the region's clock, which is the one that ends a certificate.
            let now = self.ledger.clock.now();
            if asked.is_none_or(|then| now.since(then).max(then.since(now)) >= ASK_INTERVAL) {
                asked = Some(now);
                match self.renew(region, identity).await {
                    Ok(true) => return tracing::info!("renewed this rack's certificate"),
                    Ok(false) => {}
                    Err(error) => tracing::warn!("cannot ask for a new certificate: {error:#}"),
                }
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    async fn renew(&self, region: &Connection, identity: &Identity) -> Result<bool> {
        let key = new_key()?;
        let Some(Joined { certificate }) = region.call(RENEW, &request_for(&key)?).await? else {
            return Ok(false);
        };
        let renewed = Identity {
            certificate,
            key: Some(key),
            ..identity.clone()
        };
        self.ledger.seal(IDENTITY, renewed).await.map(|()| true)
    }
}

fn new_key() -> Result<Secret> {
    Ok(Secret::new(KeyPair::generate()?.serialize_pem()))
}

fn request_for(key: &Secret) -> Result<String> {
    let key = KeyPair::from_pem(key.expose())?;
    Ok(CertificateParams::default()
        .serialize_request(&key)?
        .pem()?)
}
