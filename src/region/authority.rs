//! The region's own certificate authority.
//!
//! Certificates carry rcgen's widest dates, because a controller in a site with
//! no way out often starts with a wrong clock. Only a rack's has an end, which
//! `credentials` judges.

use super::store::{self, SealedSecret, Tx, tables};
use rackd_model::{Digest, Id, Name, Secret, Time};
use rackd_protocol::link::trust::CA_NAME;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateSigningRequestParams,
    DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PublicKeyData,
};
use rustls::pki_types::{
    CertificateDer,
    pem::{self, PemObject},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const RECORD: &str = "authority";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate request is wrong: {0}")]
    BadRequest(rcgen::Error),
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    Der(#[from] x509_parser::nom::Err<x509_parser::error::X509Error>),
    /// This host's name or addresses cannot be read.
    #[error(transparent)]
    Host(#[from] nix::Error),
    #[error("the server has no key")]
    NoKey,
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredAuthority {
    certificate: String,
    key: SealedSecret,
}

pub(crate) struct Authority {
    /// Good for any name, so only racks are given it.
    pub der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

/// A rack's request for a certificate, with its signature checked.
pub(crate) struct Request(CertificateSigningRequestParams);

impl Request {
    pub(crate) fn parse(pem: &str) -> Result<Self, Error> {
        CertificateSigningRequestParams::from_pem(pem)
            .map(Self)
            .map_err(Error::BadRequest)
    }

    pub(crate) fn key(&self) -> Digest {
        Digest::of(self.0.public_key.der_bytes())
    }
}

impl Authority {
    pub(crate) fn load_or_create(tx: &mut Tx<'_>) -> Result<Self, Error> {
        let stored = match tx.get(tables::AUTHORITY, RECORD)? {
            Some(stored) => stored,
            None => {
                let key = KeyPair::generate()?;
                let params = of_a_ca(&format!("{CA_NAME}{}", Id::random()))?;
                let stored = StoredAuthority {
                    certificate: params.self_signed(&key)?.pem(),
                    key: tx.seal(Name::fixed(RECORD), &Secret::new(key.serialize_pem()))?,
                };
                tx.put(tables::AUTHORITY, RECORD, &stored)?;
                stored
            }
        };
        let key = KeyPair::from_pem(tx.unseal(&stored.key)?.expose())?;
        Ok(Self {
            der: CertificateDer::from_pem_slice(stored.certificate.as_bytes())?,
            issuer: Issuer::from_ca_cert_pem(&stored.certificate, key)?,
        })
    }

    /// The same name and key, as PEM, good only for servers within `names`.
    pub(crate) fn limited_to(&self, names: NameConstraints) -> Result<String, Error> {
        let (_, own) = x509_parser::parse_x509_certificate(&self.der)?;
        let mut common = own.subject().iter_common_name();
        let name = common.find_map(|it| it.as_str().ok());
        let mut params = of_a_ca(name.unwrap_or_default())?;
        params.name_constraints = Some(names);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(params.self_signed(self.issuer.key())?.pem())
    }

    pub(crate) fn server_certificate(
        &self,
        names: &BTreeSet<String>,
        key: &KeyPair,
    ) -> Result<Certificate, Error> {
        let params = named(names.iter().cloned().collect(), "rackd region")?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth, key)
    }

    /// Good for a client only, so no rack can pose as the region.
    /// A renewal names the `first` certificate of its rack.
    pub(crate) fn rack_certificate(
        &self,
        rack: &Name,
        request: &Request,
        first: Option<Digest>,
        end: Option<Time>,
    ) -> Result<Certificate, Error> {
        let mut params = named(Vec::new(), rack.as_str())?;
        if let Some(first) = first {
            (params.distinguished_name).push(DnType::OrganizationalUnitName, first.to_string());
        }
        if let Some(end) = end {
            let epoch = rcgen::date_time_ymd(1970, 1, 1);
            let longest = (params.not_after - epoch).unsigned_abs();
            params.not_after = epoch + end.since(Time(0)).min(longest);
        }
        let key = &request.0.public_key;
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth, key)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> Result<Certificate, Error> {
        params.extended_key_usages = vec![purpose];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?)
    }
}

fn of_a_ca(common_name: &str) -> Result<CertificateParams, Error> {
    let mut params = named(Vec::new(), common_name)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn named(alternatives: Vec<String>, common_name: &str) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(alternatives)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // Browsers refuse two certificates with one serial number.
    params.serial_number = Some(Id::random().0.to_vec().into());
    Ok(params)
}
