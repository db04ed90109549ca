//! A throwaway certificate authority, with a server and clients that it vouches for.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tempfile::TempDir;

#[expect(deprecated, reason = "ring is the provider that the node is built with")]
pub(super) fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub struct Certificates {
    /// The path of the authority's certificate.
    pub ca: String,
    /// Valid for `localhost` and `127.0.0.1`.
    pub server: Identity,
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// The paths of two PEM files.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    fn load(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_file(&self.certificate).unwrap();
        (vec![certificate], PrivateKeyDer::from_pem_file(&self.key).unwrap())
    }
}

impl Certificates {
    pub fn generate() -> Self {
        let mut params = named("Test authority", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut all = Self { ca: String::new(), server: Identity::default(), issuer, folder: TempDir::new().unwrap() };
        all.ca = all.write("ca.pem", &all.issuer.pem());
        all.server = all.issue("server", &["localhost", "127.0.0.1"]);
        all
    }

    /// A client's certificate, with `name` as its common name.
    pub fn client(&self, name: &str) -> Identity {
        self.issue(name, &[])
    }

    pub fn issue(&self, name: &str, hosts: &[&str]) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = named(name, hosts).signed_by(&key, &self.issuer).unwrap();
        Identity {
            certificate: self.write(&format!("{name}.pem"), &certificate.pem()),
            key: self.write(&format!("{name}.key"), &key.serialize_pem()),
        }
    }

    /// For a client that trusts this authority alone.
    pub fn client_config(&self, identity: Option<&Identity>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(crypto().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Arc::new(match identity.map(Identity::load) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        })
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.server.load();
        let builder = ServerConfig::builder_with_provider(crypto().into()).with_safe_default_protocol_versions();
        Arc::new(builder.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap())
    }

    fn write(&self, name: &str, pem: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    }
}

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(|&host| host.to_owned()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
