//! Whom one sync trusts over HTTPS, and the certificate that it shows.

use std::{error::Error as StdError, io, iter, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error,
    InconsistentKeys, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_platform_verifier::Verifier;
use secrecy::ExposeSecret;

use super::Credential;
use crate::model::{finding::root_cause, prelude::*};

/// The object identifier of a subject's common name, with its tag and length.
const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

#[derive(Clone)]
pub struct Tls {
    pub ca: Option<Credential>,
    pub certificate: Option<Credential>,
    pub key: Option<Credential>,
}

impl Tls {
    /// Takes from `other` the authorities, or the client certificate, that it lacks.
    pub fn or(self, other: Self) -> Self {
        let (certificate, key) = match (self.certificate, self.key) {
            (None, None) => (other.certificate, other.key),
            own => own,
        };
        Self {
            ca: self.ca.or(other.ca),
            certificate,
            key,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ca.is_none() && self.certificate.is_none() && self.key.is_none()
    }

    pub fn config(&self) -> Result<ClientConfig, Finding> {
        let failed =
            |error: Error| Reason::LocalFailure.finding(format!("cannot set up HTTPS: {error}"));
        let provider = CryptoProvider::get_default().expect("main installs a provider");
        let given = self.ca.as_ref().map(certificates).transpose()?;
        let given = given.unwrap_or_default();
        let chains = Verifier::new_with_extra_roots(given.clone(), provider.clone());
        let trust = Trust {
            chains: chains.map_err(failed)?,
            given,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        Ok(match self.identity(provider)? {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        })
    }

    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Finding> {
        let (certificate, key) = match (&self.certificate, &self.key) {
            (None, None) => return Ok(None),
            (Some(certificate), Some(key)) => (certificate, key),
            (Some(half), None) | (None, Some(half)) => {
                let cause = format!("{} is only half of a client certificate", half.origin);
                let remedy = "set both REPOT_GIT_TLS_CERT and REPOT_GIT_TLS_KEY, or both tls.crt and tls.key of the Secret";
                return Err(Reason::InvalidCredential.finding(cause).remedy(remedy));
            }
        };
        let signer = PrivateKeyDer::from_pem_slice(key.read()?.expose_secret().as_bytes())
            .ok()
            .and_then(|der| provider.key_provider.load_private_key(der).ok())
            .ok_or_else(|| {
                Reason::InvalidCredential
                    .finding(format!("{} holds no usable private key", key.origin))
                    .remedy("give an RSA, P-256, P-384 or Ed25519 key as PEM, without a passphrase")
            })?;
        let identity = CertifiedKey::new(certificates(certificate)?, signer);
        // The check cannot read a certificate of version 1, which a server may well take.
        if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(Reason::InvalidCredential.finding(format!(
                "{} does not belong to the first certificate in {}",
                key.origin, certificate.origin
            )));
        }
        Ok(Some(identity))
    }
}

fn certificates(pem: &Credential) -> Result<Vec<CertificateDer<'static>>, Finding> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem.read()?.expose_secret().as_bytes()).collect();
    found.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Reason::InvalidCredential
            .finding(format!("{} holds no certificate", pem.origin))
            .remedy("give the certificate as PEM")
    })
}

/// Like Git, it also takes a server whose own certificate is among the given ones.
#[derive(Debug)]
struct Trust {
    chains: Verifier,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = (self.chains).verify_server_cert(own, intermediates, name, ocsp, now);
        match verdict {
            // The dates are checked before all of these. `Other` is an authority that serves as a server.
            Err(Error::InvalidCertificate(
                CertificateError::Other(_)
                | CertificateError::UnknownIssuer
                | CertificateError::NotValidForNameContext { .. },
            )) if self.given.iter().any(|given| given == own) => {
                check_name(own, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.chains).verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.chains).verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// The common name counts only where the certificate lists no names.
fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    let verdict = verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    match &verdict {
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            presented,
            ..
        })) if presented.is_empty() && has_common_name(certificate, &name.to_str()) => Ok(()),
        _ => verdict,
    }
}

fn has_common_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates([certificate.clone()]);
    let is_it = |field: &[u8]| match field.strip_prefix(&COMMON_NAME) {
        Some([_tag, length, text @ ..]) => {
            usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes())
        }
        _ => false,
    };
    let size = COMMON_NAME.len() + 2 + name.len();
    (store.roots.iter()).any(|anchor| anchor.subject.windows(size).any(is_it))
}

/// Why a request has failed, with the remedy if TLS is the cause.
pub fn explain(error: &(dyn StdError + 'static)) -> String {
    tls_fault(error).unwrap_or_else(|| root_cause(error))
}

/// The cause and its remedy, if one side has refused the other's certificate. No waiting mends that.
pub fn tls_fault(error: &(dyn StdError + 'static)) -> Option<String> {
    // An I/O error skips the error that it wraps when asked for its source.
    let mut causes = iter::successors(Some(error), |&outer| match outer.downcast_ref() {
        Some(io @ io::Error { .. }) => io.get_ref().map(|inner| inner as _),
        None => outer.source(),
    });
    Some(
        match causes.find_map(|cause| cause.downcast_ref::<Error>())? {
            Error::InvalidCertificate(fault) => {
                let remedy = match fault {
                    CertificateError::NotValidForNameContext { .. } => {
                        "use a name that it lists, or give the server one with this name as a subjectAltName"
                    }
                    CertificateError::ExpiredContext { .. }
                    | CertificateError::NotValidYetContext { .. } => {
                        "renew it, or correct the clock"
                    }
                    _ => {
                        "put it, or its authority, in REPOT_GIT_CA, or in ca.crt of the Secret of secretRef"
                    }
                };
                // The words for a wrong date hold the present time, and would be news at each try.
                let fault = match fault {
                    CertificateError::ExpiredContext { .. } => "it has expired".to_owned(),
                    CertificateError::NotValidYetContext { .. } => "it is not valid yet".to_owned(),
                    other => other.to_string(),
                };
                format!("its certificate is not trusted ({fault}); {remedy}")
            }
            Error::AlertReceived(
                alert @ (AlertDescription::CertificateRequired
                | AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateRevoked
                | AlertDescription::CertificateUnknown
                | AlertDescription::UnsupportedCertificate
                | AlertDescription::UnknownCA
                | AlertDescription::HandshakeFailure),
            ) => format!(
                "it breaks off TLS ({alert:?}); put a client certificate that it trusts in REPOT_GIT_TLS_CERT \
             and REPOT_GIT_TLS_KEY, or in tls.crt and tls.key of the Secret of secretRef"
            ),
            _ => return None,
        },
    )
}
