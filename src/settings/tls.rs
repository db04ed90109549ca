//! TLS for listeners and for modules: rustls with ring.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::read_small;
use super::{Access, AccessError};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// A listener's certificate. The files are PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerTls {
    /// The listener's certificate, followed by any intermediate ones.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If set, every client must show a certificate that one of these authorities signed.
    pub client_ca: Option<PathBuf>,
}

/// Whom to trust, and how to prove who we are. The files are PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientTls {
    /// A file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A file with the client certificate, followed by any intermediate ones.
    pub certificate: Option<PathBuf>,
    /// A file with the client certificate's private key.
    pub key: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("{0} holds no usable certificate: it must be PEM, with a line -----BEGIN CERTIFICATE-----")]
    NoCertificate(PathBuf),
    #[error("{0} holds no usable private key: it must be PEM, with no passphrase")]
    NoKey(PathBuf),
    #[error("the certificate {certificate} cannot be used with the key {key}: {source}")]
    Mismatch { certificate: PathBuf, key: PathBuf, source: rustls::Error },
    #[error("tls.certificate and tls.key go together: set both or neither")]
    HalfIdentity,
    #[error("cannot set up TLS: {0}")]
    Rustls(#[from] rustls::Error),
}

pub fn server_config(tls: &ServerTls) -> Result<ServerConfig, TlsError> {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let builder = match &tls.client_ca {
        Some(path) => {
            let roots = authorities(path, &read_small)?;
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build();
            builder.with_client_cert_verifier(verifier.map_err(|_| TlsError::NoCertificate(path.clone()))?)
        }
        None => builder.with_no_client_auth(),
    };
    with_identity(&tls.certificate, &tls.key, &read_small, |chain, key| builder.with_single_cert(chain, key))
}

/// With the default `tls` this reads nothing, so it also suits a client that may never speak TLS.
pub fn client_config(tls: &ClientTls, access: &Access) -> Result<ClientConfig, TlsError> {
    let read = |path: &Path| access.read(path);
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let builder = match &tls.ca {
        Some(path) => builder.with_root_certificates(authorities(path, &read)?),
        None => builder.dangerous().with_custom_certificate_verifier(Arc::new(SystemRoots)),
    };
    match (&tls.certificate, &tls.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            with_identity(certificate, key, &read, |chain, key| builder.with_client_auth_cert(chain, key))
        }
        _ => Err(TlsError::HalfIdentity),
    }
}

type Reader<'a> = &'a dyn Fn(&Path) -> Result<String, AccessError>;

fn with_identity<T>(
    certificate: &Path,
    key: &Path,
    read: Reader,
    finish: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<T, TlsError> {
    let chain = certificates(certificate, read)?;
    // The parser's own error can quote a line of the key.
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).map_err(|_| TlsError::NoKey(key.into()))?;
    finish(chain, private).map_err(|source| TlsError::Mismatch {
        certificate: certificate.into(),
        key: key.into(),
        source,
    })
}

fn certificates(path: &Path, read: Reader) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| TlsError::NoCertificate(path.into()))
}

fn authorities(path: &Path, read: Reader) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path, read)?);
    if roots.is_empty() { Err(TlsError::NoCertificate(path.into())) } else { Ok(roots) }
}

/// rustls's own verifier, over the system's authorities, which are loaded at the first handshake.
#[derive(Debug)]
struct SystemRoots;

impl ServerCertVerifier for SystemRoots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        static VERIFIER: LazyLock<Option<Arc<WebPkiServerVerifier>>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build().ok()
        });
        let advice = "this machine trusts no certificate authority: install ca-certificates, or set tls.ca";
        let verifier = VERIFIER.as_ref().ok_or_else(|| rustls::Error::General(advice.into()))?;
        verifier.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
