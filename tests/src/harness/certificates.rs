//! A throwaway authority, for servers that speak TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// PEM text. The one certificate does for the server and for its clients.
pub struct Certificates {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

impl Certificates {
    /// For a server at that name or address.
    pub fn new(host: &str) -> Self {
        let named = |name: &str, hosts: Vec<String>| {
            let mut params = CertificateParams::new(hosts).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            (params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
        };
        let (mut authority, authority_key) = named("test authority", Vec::new());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = authority.self_signed(&authority_key).unwrap().pem();
        let (leaf, key) = named(host, vec![host.to_owned()]);
        let cert = leaf.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap().pem();
        Self { ca, cert, key: key.serialize_pem() }
    }

    /// As `ca.pem`, `cert.pem` and `key.pem`.
    pub fn write_to(&self, folder: &Path) {
        for (name, text) in [("ca.pem", &self.ca), ("cert.pem", &self.cert), ("key.pem", &self.key)]
        {
            fs::write(folder.join(name), text).unwrap();
        }
        fs::set_permissions(folder.join("key.pem"), Permissions::from_mode(0o600)).unwrap();
    }
}
