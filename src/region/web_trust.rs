//! What browsers and other HTTPS clients trust: the CA's key under a certificate that is
//! limited to the region's names, and a server certificate for each name.
//!
//! A browser that was told to accept one certificate accepts no other, so these are
//! stored. Each name has its own, so that a new name leaves the others good under a copy
//! of the CA that lacks it.

use super::{
    Settings,
    authority::{Authority, Error},
    store::{SealedSecret, Store, Tx, tables},
};
use parking_lot::Mutex;
use rackd_model::{Name, Secret, Time};
use rackd_protocol::link::trust::LINK_NAME;
use rcgen::{CidrSubnet, GeneralSubtree, KeyPair, NameConstraints};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, pem::PemObject,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

const RECORD: &str = "web_trust";
/// Far more names than a region has. Unknown clients can ask for any.
const CERTIFICATES: usize = 1024;

type Names = BTreeSet<String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    /// Of every server certificate.
    key: SealedSecret,
    ca: String,
    /// For each process, by its host and port: the names of each of its certificates.
    processes: BTreeMap<String, BTreeSet<Names>>,
    certificates: Vec<(Names, String)>,
}

pub(crate) struct WebTrust {
    listen: SocketAddr,
    configured: Vec<ServerName<'static>>,
    issued: Mutex<Option<Issued>>,
}

struct Issued {
    key: Arc<KeyPair>,
    certificates: BTreeMap<Names, CertificateDer<'static>>,
}

impl WebTrust {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            listen: settings.listen,
            configured: settings.names.clone(),
            issued: Mutex::default(),
        }
    }

    /// Takes in this host's present names, and returns the CA as PEM. It blocks.
    pub(crate) fn renew(&self, store: &Store, authority: &Authority) -> Result<String, Error> {
        let host = nix::unistd::gethostname()?;
        let host = host.to_string_lossy().to_lowercase();
        let (process, own) = (format!("{host} {}", self.listen), self.own_names(&host)?);
        let current = |tx: &Tx<'_>| -> Result<_, Error> {
            let stored = tx.get(tables::WEB_TRUST, RECORD)?;
            let stored = stored.filter(|it| it.processes.get(&process) == Some(&own));
            stored.map(|it| Ok((tx.unseal(&it.key)?, it))).transpose()
        };
        let (key, stored) = match store.read(Time::now(), current)? {
            Some(unchanged) => unchanged,
            None => {
                let shared = store.is_shared();
                let update = |tx: &mut Tx<'_>| update(tx, authority, (process, own), shared);
                store.transact("region", Time::now(), update)?.0
            }
        };
        let mut issued = self.issued.lock();
        let mut certificates = issued.take().map(|it| it.certificates).unwrap_or_default();
        for (names, pem) in stored.certificates {
            let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
            certificates.insert(names, der);
        }
        let key = Arc::new(KeyPair::from_pem(key.expose())?);
        *issued = Some(Issued { key, certificates });
        Ok(stored.ca)
    }

    /// The certificate for a client that asked for a name, or else dialled an address.
    pub(crate) fn identity(
        &self,
        authority: &Authority,
        asked: &ServerName<'_>,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let names = self.names_for(asked);
        let mut issued = self.issued.lock();
        let Issued { key, certificates } = (issued.as_mut()).ok_or(Error::NoKey)?;
        let certificate = match certificates.get(&names) {
            Some(certificate) => certificate.clone(),
            None => authority.server_certificate(&names, key)?.der().clone(),
        };
        let mut chain = vec![certificate.clone()];
        // Racks look for the CA that they pinned, which no browser should come by.
        chain.extend(names.contains(LINK_NAME).then(|| authority.der.clone()));
        if certificates.len() < CERTIFICATES {
            certificates.insert(names, certificate);
        }
        Ok((chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into()))
    }

    /// A client names no address in its handshake, and may have dialled a translated one.
    fn names_for(&self, asked: &ServerName<'_>) -> Names {
        let is_address = |it: &ServerName<'_>| matches!(it, ServerName::IpAddress(_));
        let translated = (self.configured.iter()).filter(|it| is_address(asked) && is_address(it));
        let text = |it: &ServerName<'_>| it.to_str().trim_end_matches('.').to_lowercase();
        translated.map(text).chain([text(asked)]).collect()
    }

    fn own_names(&self, host: &str) -> Result<BTreeSet<Names>, Error> {
        let mut addresses = vec![Ipv4Addr::LOCALHOST.into()];
        if !self.listen.ip().is_unspecified() {
            addresses.push(self.listen.ip());
        } else {
            let interfaces = nix::ifaddrs::getifaddrs()?;
            for address in interfaces.filter_map(|it| it.address) {
                addresses.extend(address.as_sockaddr_in().map(|it| IpAddr::from(it.ip())));
                let v6 = address.as_sockaddr_in6().map(|it| it.ip());
                let v6 = v6.filter(|it| self.listen.is_ipv6() && !it.is_unicast_link_local());
                addresses.extend(v6.map(IpAddr::from));
            }
        }
        // A new rack's seed fetches its package by the link's name.
        let clashes = (self.configured.iter()).any(|it| are_nested(&it.to_str(), host));
        let names = [host, "localhost", LINK_NAME]
            .into_iter()
            .skip(clashes.into());
        let all = (names.filter_map(|it| ServerName::try_from(it).ok()))
            .chain(addresses.into_iter().map(ServerName::from))
            .chain(self.configured.iter().cloned());
        Ok(all.map(|it| self.names_for(&it)).collect())
    }
}

fn update(
    tx: &mut Tx<'_>,
    authority: &Authority,
    (process, own): (String, BTreeSet<Names>),
    shared: bool,
) -> Result<(Secret, Stored), Error> {
    let mut stored = match tx.get(tables::WEB_TRUST, RECORD)? {
        Some(stored) => stored,
        None => Stored {
            key: tx.seal(
                Name::fixed(RECORD),
                &Secret::new(KeyPair::generate()?.serialize_pem()),
            )?,
            ca: String::new(),
            processes: BTreeMap::new(),
            certificates: Vec::new(),
        },
    };
    let all =
        |it: &Stored| -> BTreeSet<Names> { it.processes.values().flatten().cloned().collect() };
    let before = all(&stored);
    stored.processes.retain(|_, _| shared);
    stored.processes.insert(process, own);
    let (after, secret) = (all(&stored), tx.unseal(&stored.key)?);
    if after != before {
        let key = KeyPair::from_pem(secret.expose())?;
        stored
            .certificates
            .retain(|(names, _)| after.contains(names));
        for names in after.difference(&before) {
            let certificate = authority.server_certificate(names, &key)?;
            stored.certificates.push((names.clone(), certificate.pem()));
        }
        stored.ca = authority.limited_to(constraints(&after.into_iter().flatten().collect()))?;
    }
    tx.put(tables::WEB_TRUST, RECORD, &stored)?;
    Ok((secret, stored))
}

/// Whether one lies under the other. A CA that vouches for both of those vouches for
/// all else under the shorter too.
pub fn are_nested(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|it| it.trim_end_matches('.').to_lowercase());
    one.ends_with(&format!(".{other}")) || other.ends_with(&format!(".{one}"))
}

/// A permitted name takes in all that is under it, and a host may be called `cloud`.
fn constraints(names: &Names) -> NameConstraints {
    let (mut permitted_subtrees, mut excluded_subtrees) = (Vec::new(), Vec::new());
    for name in names {
        let under = format!(".{name}");
        permitted_subtrees.push(match name.parse() {
            Ok(address) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, 128)),
            Err(_) => GeneralSubtree::DnsName(name.clone()),
        });
        if name.parse::<IpAddr>().is_err() {
            excluded_subtrees.push(GeneralSubtree::DnsName(under));
        }
    }
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_whose_name_is_a_domain_does_not_open_that_domain() {
        let trust = WebTrust {
            listen: ([127, 0, 0, 1], 7443).into(),
            configured: vec!["rackd.cloud".try_into().unwrap()],
            issued: Mutex::default(),
        };
        let own = trust.own_names("cloud").unwrap();
        let names: Names = own.into_iter().flatten().collect();
        assert!(names.contains("rackd.cloud") && !names.contains("cloud"));
        let both = constraints(&["cloud", "rackd.cloud"].map(str::to_owned).into());
        assert!((both.excluded_subtrees).contains(&GeneralSubtree::DnsName(".cloud".to_owned())));
    }
}
