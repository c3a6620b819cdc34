//! Throw-away secrets and certificates.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P384_SHA384, PublicKeyData, SigningKey,
};
use ring::rand::{SystemRandom, generate};

use crate::Lab;
use crate::control_plane::AUDITED_USER;
use crate::process::Folder;

const AUTHORITY: &str = "lab CA";

pub(crate) fn secret() -> Result<String> {
    let bytes = generate::<[u8; 16]>(&SystemRandom::new())
        .map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(hex::encode(bytes.expose()))
}

/// Writes `server.crt` and `server.key` for 127.0.0.1 and the `kubernetes` Service, and returns the
/// file of their CA.
pub(crate) fn write_certificates(folder: &Folder) -> Result<PathBuf> {
    let mut ca = CertificateParams::default();
    // OpenSSL takes a certificate that has its issuer's name for a self-signed one.
    ca.distinguished_name.push(DnType::CommonName, AUTHORITY);
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    let mut server = CertificateParams::new(["127.0.0.1", "10.96.0.1"].map(str::to_owned))?;
    server.distinguished_name.push(DnType::CommonName, "lab");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;

    folder.write("server.crt", server.signed_by(&key, &ca)?.pem())?;
    folder.write("server.key", key.serialize_pem())?;
    folder.write("ca.key", ca.key().serialize_pem())?;
    folder.write("ca.crt", ca.pem())
}

impl Lab {
    /// The DER of a certificate for the user of [`Lab::kubeconfig`], and the PEM of its key. The X.509
    /// `version` is 1 or 3. It is put together here, since rcgen writes only the latter.
    pub fn client_certificate(&self, version: u8, expiry: SystemTime) -> Result<(Vec<u8>, String)> {
        const SEQUENCE: u8 = 0x30;
        let authority = std::fs::read_to_string(self.control_plane.folder.path().join("ca.key"))?;
        let (authority, key) = (
            KeyPair::from_pem_and_sign_algo(&authority, &PKCS_ECDSA_P384_SHA384)?,
            KeyPair::generate()?,
        );
        let attribute = |id: u8, text: &str| {
            let pair = [der(6, &[0x55, 4, id]), der(12, text.as_bytes())];
            der(0x31, &der(SEQUENCE, &pair.concat()))
        };
        let subject = [attribute(10, "system:masters"), attribute(3, AUDITED_USER)];
        let expiry = Timestamp::try_from(expiry)?.strftime("%Y%m%d%H%M%SZ");
        let validity = [
            der(24, b"20200101000000Z"),
            der(24, expiry.to_string().as_bytes()),
        ];
        let ecdsa_sha384 = der(SEQUENCE, &der(6, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 3]));
        let fields = [
            match version {
                1 => Vec::new(),
                _ => der(0xa0, &der(2, &[version - 1])),
            },
            der(2, &[1]),
            ecdsa_sha384.clone(),
            der(SEQUENCE, &attribute(3, AUTHORITY)),
            der(SEQUENCE, &validity.concat()),
            der(SEQUENCE, &subject.concat()),
            key.subject_public_key_info(),
        ];
        let signed = der(SEQUENCE, &fields.concat());
        let signature = der(3, &[vec![0], authority.sign(&signed)?].concat());
        let certificate = der(SEQUENCE, &[signed, ecdsa_sha384, signature].concat());
        Ok((certificate, key.serialize_pem()))
    }
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let [.., high, low] = content.len().to_be_bytes();
    let length = match content.len() {
        ..0x80 => vec![low],
        0x80..0x100 => vec![0x81, low],
        _ => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}
