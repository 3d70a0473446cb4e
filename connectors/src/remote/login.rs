//! Who a connector says it is, and whom it trusts.

use std::{fmt, fs};

use anyhow::{Context, ensure};
#[cfg(feature = "rustls")]
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use squall_topology::Result;

const PEM_MARK: &str = "-----BEGIN ";

/// A server's address, and how to log in to it.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub login: Login,
    /// What errors call its address, if that is a secret.
    pub alias: Option<String>,
}

impl Endpoint {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), login: Login::default(), alias: None }
    }

    /// For [`Server::label`](super::Server::label). `address` is the URL less any password.
    pub fn label(&self, system: &str, address: impl FnOnce() -> Option<String>) -> String {
        let address = self.alias.clone().or_else(address);
        address.map_or_else(|| system.to_owned(), |address| format!("{system} at {address}"))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("login", &self.login).finish_non_exhaustive()
    }
}

/// The settings that every server takes. [`Topology::secret`](squall_topology::Topology::secret)
/// brings a password to the job.
#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

/// The server's certificate and name are always checked.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The authorities to trust, in place of the host's.
    pub ca: Option<Pem>,
    /// A certificate and its key, for a server that asks for one.
    pub identity: Option<(Pem, Pem)>,
}

/// PEM text, or the path of a file that holds it.
#[derive(Clone)]
pub struct Pem(pub String);

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pem(..)")
    }
}

impl Pem {
    /// An error names the `setting` and not its value, which may be a secret.
    pub fn read(&self, setting: &str) -> Result<String> {
        if self.0.contains(PEM_MARK) {
            return Ok(self.0.clone());
        }
        let bytes = fs::read(&self.0).with_context(|| {
            format!("`{setting}` is neither PEM text nor a file that can be read")
        })?;
        let text = String::from_utf8_lossy(&bytes);
        ensure!(
            text.contains(PEM_MARK),
            "the file in `{setting}` is not PEM: convert it with openssl"
        );
        Ok(text.into_owned())
    }

    #[cfg(feature = "rustls")]
    pub(crate) fn certificates(&self, setting: &str) -> Result<Vec<CertificateDer<'static>>> {
        let pem = self.read(setting)?;
        let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let all = all.ok().filter(|all| !all.is_empty());
        all.with_context(|| format!("`{setting}` holds no certificate that can be read"))
    }

    #[cfg(feature = "rustls")]
    pub(crate) fn key(&self) -> Result<PrivateKeyDer<'static>> {
        let key = PrivateKeyDer::from_pem_slice(self.read("tls.key")?.as_bytes()).ok();
        key.context("`tls.key` holds no private key that can be read without a password")
    }
}

impl Tls {
    pub fn ca_pem(&self) -> Result<Option<String>> {
        self.ca.as_ref().map(|ca| ca.read("tls.ca")).transpose()
    }

    /// The certificate, and its key.
    pub fn identity_pem(&self) -> Result<Option<(String, String)>> {
        let read = |(cert, key): &(Pem, Pem)| Ok((cert.read("tls.cert")?, key.read("tls.key")?));
        self.identity.as_ref().map(read).transpose()
    }

    /// The one that Squall's own transport uses, which needs no further C library.
    #[cfg(feature = "rustls")]
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
    pub fn provider() -> rustls::crypto::CryptoProvider {
        rustls::crypto::ring::default_provider()
    }

    #[cfg(feature = "rustls")]
    pub fn client_config(&self) -> Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(ca) => ca.certificates("tls.ca")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(!roots.is_empty(), "there is no authority to trust: give one in `tls.ca`");
        let builder = rustls::ClientConfig::builder_with_provider(Self::provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let config = builder.with_client_auth_cert(cert.certificates("tls.cert")?, key.key()?);
        config.context("`tls.key` does not go with `tls.cert`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pem_is_text_or_a_file_and_an_error_shows_neither() {
        let text = "-----BEGIN CERTIFICATE-----\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = Pem(file.path().to_str().unwrap().to_owned());
        fs::write(&file, [0x30, 0x82]).unwrap();
        assert!(path.read("tls.ca").unwrap_err().to_string().contains("is not PEM"));
        fs::write(&file, text).unwrap();
        assert_eq!(path.read("tls.ca").unwrap(), text);
        assert_eq!(Pem(text.into()).read("tls.ca").unwrap(), text);
        let error = format!("{:#}", Pem("hunter2".into()).read("tls.key").unwrap_err());
        assert!(error.contains("tls.key") && !error.contains("hunter2"), "{error}");
    }
}
