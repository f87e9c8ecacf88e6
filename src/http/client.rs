//! How files are fetched from the web.

use rackd_protocol::link::trust::crypto;
use rustls::pki_types::CertificateDer;
use std::time::Duration;
use ureq::{
    config::ConfigBuilder,
    tls::{Certificate, RootCerts, TlsConfig},
    typestate::AgentScope,
};

/// A server that sends nothing for this long will not finish.
const SILENCE: Duration = Duration::from_secs(60);

/// Trusts the system's roots, and takes its proxy from the environment.
pub fn web_client() -> ConfigBuilder<AgentScope> {
    web_client_trusting(&rustls_native_certs::load_native_certs().certs)
}

pub fn web_client_trusting(roots: &[CertificateDer<'_>]) -> ConfigBuilder<AgentScope> {
    let roots: Vec<_> = roots
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(crypto())
        .build();
    ureq::Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("rackd/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(SILENCE))
        .timeout_connect(Some(SILENCE))
        .timeout_per_read(Some(SILENCE))
        .timeout_per_write(Some(SILENCE))
}
