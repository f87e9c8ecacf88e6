//! The small tables, each a JSON record under a key.

use super::{Error, Tx, encode};
use rackd_model::{Blob, Digest, Image, Name, Secret, Time};
use rackd_protocol::link::rack::Catalog;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, marker::PhantomData};

pub(crate) struct Table<T>(&'static str, PhantomData<T>);

pub(crate) mod tables {
    use super::{Invitation, PhantomData, RackRecord, SealedSecret, Table};
    use crate::{authority::StoredAuthority, store::Counters};
    use rackd_model::{Image, Site};
    use rackd_protocol::api::TokenInfo;

    pub(in super::super) const COUNTERS: Table<Counters> = Table("settings", PhantomData);
    pub(in super::super) const SITE: Table<Site> = Table("settings", PhantomData);
    pub(in super::super) const EPOCHS: Table<u64> = Table("epochs", PhantomData);
    pub(crate) const API_PARTS: Table<rackd_model::ApiParts> = Table("settings", PhantomData);
    pub(crate) const AUTHORITY: Table<StoredAuthority> = Table("settings", PhantomData);
    pub(crate) const PAIRING: Table<crate::pairs::Pairing> = Table("settings", PhantomData);
    pub(crate) const CLUSTERS: Table<crate::clusters::Progress> = Table("settings", PhantomData);
    pub(crate) const WEBHOOKS: Table<crate::webhooks::Places> = Table("settings", PhantomData);
    pub(crate) const HANDOVERS: Table<Vec<rackd_model::Handover>> = Table("settings", PhantomData);
    pub(crate) const REVOKED: Table<Vec<rackd_model::Digest>> = Table("settings", PhantomData);
    pub(crate) const VACATED: Table<crate::vacated::Record> = Table("settings", PhantomData);
    pub(crate) const WEB_TRUST: Table<crate::web_trust::Stored> = Table("settings", PhantomData);
    pub(crate) const RECOVERY: Table<Vec<crate::recovery::Stored>> = Table("settings", PhantomData);
    pub(crate) const IMAGES: Table<Image> = Table("images", PhantomData);
    pub(crate) const SECRETS: Table<SealedSecret> = Table("secrets", PhantomData);
    pub(crate) const RACKS: Table<RackRecord> = Table("racks", PhantomData);
    pub(crate) const JOIN_TOKENS: Table<Invitation> = Table("join_tokens", PhantomData);
    pub(crate) const TOKENS: Table<TokenInfo> = Table("tokens", PhantomData);
    pub(crate) const INCARNATIONS: Table<rackd_model::Id> = Table("incarnations", PhantomData);
    pub(crate) const ENDPOINTS: Table<rackd_model::RackEndpoint> = Table("stations", PhantomData);
    pub(crate) const APPLIED: Table<u64> = Table("applied", PhantomData);
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SealedSecret {
    pub name: Name,
    pub updated: Time,
    /// Hex.
    sealed: String,
}

impl SealedSecret {
    pub(super) fn open(&self, vault: &rackd_storage::Vault) -> anyhow::Result<Secret> {
        vault.unseal(self.name.as_str(), &hex::decode(&self.sealed)?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RackRecord {
    pub name: Name,
    pub joined: Time,
    /// The SHA-256 of the certificate that it joined with. A rack in the
    /// region's own process has none.
    pub certificate: Option<Digest>,
    /// The end of the latest certificate that it has shown.
    #[serde(default)]
    pub expires: Option<Time>,
    pub last_seen: Option<Time>,
    pub version: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    /// The SHA-256 of the token's secret.
    pub hash: Digest,
    pub expires: Time,
    /// Once spent: the SHA-256 of the key that it was spent on, and the PEM
    /// certificate, for a rack whose answer was lost on the way.
    pub spent: Option<(Digest, String)>,
    /// What the rack installs before it joins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<Blob>,
    /// The token's secret, if it may be given again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<SealedSecret>,
}

impl Invitation {
    /// The package, for as long as the token is good.
    pub(crate) fn offers(&self, now: Time) -> Option<Blob> {
        (self.package).filter(|_| self.is_good(now))
    }

    pub(crate) fn is_good(&self, now: Time) -> bool {
        self.spent.is_none() && now < self.expires
    }
}

impl Tx<'_> {
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        key: &str,
    ) -> Result<Option<T>, Error> {
        let sql = format!("SELECT body FROM {} WHERE key = $1", table.0);
        Ok(self.bodies(&sql, [key])?.pop())
    }

    pub(crate) fn all<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<T>, Error> {
        self.bodies(&format!("SELECT body FROM {} ORDER BY key", table.0), [])
    }

    pub(crate) fn has<T>(&self, table: Table<T>, key: &str) -> Result<bool, Error> {
        let sql = format!("SELECT key FROM {} WHERE key = $1", table.0);
        Ok(!self.rows(&sql, [key])?.is_empty())
    }

    pub(crate) fn is_empty<T>(&self, table: Table<T>) -> Result<bool, Error> {
        Ok(self
            .rows(&format!("SELECT key FROM {} LIMIT 1", table.0), [])?
            .is_empty())
    }

    pub(crate) fn keys<T>(&self, table: Table<T>) -> Result<Vec<String>, Error> {
        let rows = self.rows(&format!("SELECT key FROM {} ORDER BY key", table.0), [])?;
        rows.into_iter().map(|mut row| row.text()).collect()
    }

    /// Each record with its key.
    pub(crate) fn entries<T: DeserializeOwned>(
        &self,
        table: Table<T>,
    ) -> Result<Vec<(String, T)>, Error> {
        let keys = self.keys(Table::<T>(table.0, PhantomData))?;
        Ok(keys.into_iter().zip(self.all(table)?).collect())
    }

    pub(crate) fn put<T: Serialize>(
        &self,
        table: Table<T>,
        key: &str,
        record: &T,
    ) -> Result<(), Error> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET body = $2",
            table.0
        );
        self.run(&sql, (key, encode(record)?))
    }

    pub(crate) fn delete<T>(&self, table: Table<T>, key: &str) -> Result<(), Error> {
        self.run(&format!("DELETE FROM {} WHERE key = $1", table.0), [key])
    }

    pub(crate) fn images(&self) -> Result<BTreeMap<Name, Image>, Error> {
        let images = self.all(tables::IMAGES)?.into_iter();
        Ok(images.map(|image| (image.name.clone(), image)).collect())
    }

    /// As racks get it: without the keys that are the region's alone, which an older
    /// one would refuse.
    pub(crate) fn catalog(&self) -> Result<Catalog, Error> {
        let mut site = self.site()?;
        site.webhooks.clear();
        site.netbox = None;
        site.backup_keys.clear();
        if let Some(it) = &mut site.services.packages {
            (it.proxy, it.proxy_user, it.proxy_password) = (None, None, None);
        }
        Ok(Catalog {
            site,
            images: self.images()?,
            handovers: crate::handovers::open(self)?,
            revoked: crate::revoked::list(self)?,
        })
    }

    pub(crate) fn seal(&self, name: Name, value: &Secret) -> Result<SealedSecret, Error> {
        let sealed = self.store.vault.seal(name.as_str(), value);
        Ok(SealedSecret {
            name,
            updated: self.now,
            sealed: hex::encode(sealed.map_err(Error::internal)?),
        })
    }

    pub(crate) fn unseal(&self, secret: &SealedSecret) -> Result<Secret, Error> {
        secret.open(&self.store.vault).map_err(Error::internal)
    }

    /// Those of `names` that are set.
    pub(crate) fn secrets<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Result<BTreeMap<Name, Secret>, Error> {
        let mut secrets = BTreeMap::new();
        for name in names {
            if !secrets.contains_key(name)
                && let Some(sealed) = self.get(tables::SECRETS, name.as_str())?
            {
                secrets.insert(name.clone(), self.unseal(&sealed)?);
            }
        }
        Ok(secrets)
    }
}
