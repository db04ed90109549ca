use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::settings::tls::{client_config, server_config};
use crate::settings::*;

/// `ca.pem`, and a certificate and key that it signed for each of `server` and `client`.
fn authority() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    // As Notepad saves it.
    fs::write(folder.path().join("ca.pem"), format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n"))).unwrap();
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &issuer).unwrap();
        fs::write(folder.path().join(format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(folder.path().join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    folder
}

fn server(folder: &Path) -> ServerTls {
    ServerTls { certificate: folder.join("server.pem"), key: folder.join("server.key"), client_ca: None }
}

fn trusting() -> ClientTls {
    ClientTls { ca: Some("ca.pem".into()), ..ClientTls::default() }
}

async fn connects(folder: &Path, server: &ServerTls, client: &ClientTls, name: &'static str) -> bool {
    let client = client_config(client, &Access::new(&Settings::default(), true, folder)).unwrap();
    let (near, far) = tokio::io::duplex(1 << 16);
    let connecting = TlsConnector::from(Arc::new(client)).connect(name.try_into().unwrap(), near);
    let (connected, accepted) =
        tokio::join!(connecting, TlsAcceptor::from(Arc::new(server_config(server).unwrap())).accept(far));
    connected.is_ok() && accepted.is_ok()
}

#[tokio::test]
async fn a_client_accepts_only_the_right_name_from_an_authority_it_trusts() {
    let folder = authority();
    let (folder, server) = (folder.path(), server(folder.path()));
    assert!(connects(folder, &server, &trusting(), "server").await);
    assert!(!connects(folder, &server, &trusting(), "other").await);
    assert!(!connects(folder, &server, &ClientTls::default(), "server").await);
}

#[tokio::test]
async fn a_client_authority_makes_a_certificate_necessary() {
    let (ours, theirs) = (authority(), authority());
    let folder = ours.path();
    let server = ServerTls { client_ca: Some(folder.join("ca.pem")), ..server(folder) };
    let from = |it: &Path| ClientTls {
        certificate: Some(it.join("client.pem")),
        key: Some(it.join("client.key")),
        ..trusting()
    };
    assert!(connects(folder, &server, &from(folder), "server").await);
    assert!(!connects(folder, &server, &from(theirs.path()), "server").await);
    assert!(!connects(folder, &server, &trusting(), "server").await);
}

#[test]
fn the_wrong_file_is_named() {
    let folder = authority();
    let with = |certificate: &str, key: &str| {
        let tls =
            ServerTls { certificate: folder.path().join(certificate), key: folder.path().join(key), client_ca: None };
        server_config(&tls).unwrap_err().to_string()
    };
    assert!(with("server.key", "server.key").contains("server.key holds no usable certificate"));
    assert!(with("server.pem", "server.pem").contains("server.pem holds no usable private key"));
    assert!(with("server.pem", "client.key").contains("cannot be used with the key"));
    assert!(with("absent.pem", "server.key").contains("absent.pem"));
}

#[test]
fn a_modules_files_obey_its_access() {
    let (folder, renewed) = (authority(), authority());
    let tls = ClientTls { ca: Some(folder.path().join("ca.pem")), ..ClientTls::default() };
    let access = |trusted| Access::new(&Settings::default(), trusted, folder.path());
    assert!(matches!(client_config(&tls, &access(false)), Err(TlsError::Access(AccessError::FolderNotAllowed(_)))));

    let trusted = access(true);
    client_config(&tls, &trusted).unwrap();
    fs::copy(renewed.path().join("ca.pem"), folder.path().join("ca.pem")).unwrap();
    assert!(trusted.changed());
    assert!(matches!(
        client_config(&ClientTls { key: Some("client.key".into()), ..tls }, &trusted),
        Err(TlsError::HalfIdentity)
    ));
}
