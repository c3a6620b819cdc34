//! Throw-away secrets and certificates.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use ring::rand::{SystemRandom, generate};

use crate::process::Folder;

pub(crate) fn secret() -> Result<String> {
    let bytes = generate::<[u8; 16]>(&SystemRandom::new())
        .map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(hex::encode(bytes.expose()))
}

/// Writes `server.crt` and `server.key` for 127.0.0.1, and returns the file of their CA.
pub(crate) fn write_certificates(folder: &Folder) -> Result<PathBuf> {
    let mut ca = CertificateParams::default();
    // OpenSSL takes a certificate that has its issuer's name for a self-signed one.
    ca.distinguished_name.push(DnType::CommonName, "lab CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    let mut server = CertificateParams::new(["127.0.0.1".to_owned()])?;
    server.distinguished_name.push(DnType::CommonName, "lab");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;

    folder.write("server.crt", server.signed_by(&key, &ca)?.pem())?;
    folder.write("server.key", key.serialize_pem())?;
    folder.write("ca.crt", ca.pem())
}
