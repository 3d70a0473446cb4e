//! The cluster's certificate authority, and the keys and certificates of those it vouches for.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SubjectPublicKeyInfo,
};
use squall_protocol::access::{Credentials, Hidden, Identity};
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;

use crate::{Error, Result};

/// Certificates are backdated by this much, for hosts whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
/// The identity is a URI among the certificate's names. The number versions its encoding.
const IDENTITY_PREFIX: &str = "squall:1:";

/// A private key (ECDSA P-256).
pub struct Key(KeyPair);

impl Key {
    pub fn generate() -> Self {
        // Named, since rcgen's default is P-384, which makes a handshake several times slower.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        Self(key.expect("the system has a source of randomness"))
    }

    pub fn from_der(der: &Hidden) -> Result<Self> {
        KeyPair::try_from(&der.0[..]).map(Self).map_err(Error::unusable("the key is damaged"))
    }

    pub fn to_der(&self) -> Hidden {
        Hidden(self.0.serialize_der())
    }

    /// A SubjectPublicKeyInfo, in DER.
    pub fn public(&self) -> Vec<u8> {
        self.0.subject_public_key_info()
    }
}

pub struct Authority {
    certificate: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Self {
        let Key(key) = Key::generate();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Squall cluster");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key).expect("the parameters are fixed and valid");
        Self { certificate: certificate.der().to_vec(), issuer: Issuer::new(params, key) }
    }

    pub fn load(certificate: &[u8], key: &Hidden) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_der(&certificate.into(), Key::from_der(key)?.0)
            .map_err(Error::unusable("the cluster's CA certificate is damaged"))?;
        Ok(Self { certificate: certificate.to_vec(), issuer })
    }

    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn key(&self) -> Hidden {
        Hidden(self.issuer.key().serialize_der())
    }

    /// What a token pins.
    pub fn hash(&self) -> [u8; 32] {
        blake3::hash(&self.certificate).into()
    }

    /// A certificate for `public_key` (a SubjectPublicKeyInfo), good from now for `validity`.
    pub fn issue(
        &self,
        public_key: &[u8],
        identity: &Identity,
        validity: Duration,
    ) -> Result<Vec<u8>> {
        let public_key = SubjectPublicKeyInfo::from_der(public_key)
            .map_err(Error::unusable("the public key cannot be read"))?;
        let identity = postcard::to_stdvec(identity).expect("an identity is plain data");
        let name = format!("{IDENTITY_PREFIX}{}", URL_SAFE_NO_PAD.encode(identity));
        let mut params = CertificateParams::default();
        params.subject_alt_names = vec![SanType::URI(name.try_into().expect("base64 is ASCII"))];
        self.sign(params, &public_key, validity)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        public_key: &impl PublicKeyData,
        validity: Duration,
    ) -> Result<Vec<u8>> {
        let now = OffsetDateTime::now_utc();
        params.distinguished_name.push(DnType::CommonName, "Squall");
        params.serial_number = Some(rand::random::<u64>().into());
        params.not_before = now - CLOCK_SKEW;
        params.not_after = now.saturating_add(validity.try_into().unwrap_or(time::Duration::MAX));
        let certificate = params
            .signed_by(public_key, &self.issuer)
            .map_err(Error::unusable("cannot sign a certificate"))?;
        Ok(certificate.der().to_vec())
    }

    /// For an HTTPS server with these names or IP addresses. It names no identity, so no endpoint
    /// accepts it.
    pub fn credentials_for_hosts(
        &self,
        hosts: Vec<String>,
        validity: Duration,
    ) -> Result<Credentials> {
        let mut params = CertificateParams::new(hosts)
            .map_err(Error::unusable("the host's name is not valid"))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = Key::generate();
        let certificate = self.sign(params, &key.0, validity)?;
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.to_der() })
    }

    /// A fresh key with its certificate.
    pub fn credentials(&self, identity: &Identity, validity: Duration) -> Result<Credentials> {
        let key = Key::generate();
        let certificate = self.issue(&key.public(), identity, validity)?;
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.to_der() })
    }
}

/// A certificate as `curl --cacert` and browsers read it.
pub fn to_pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|chunk| STANDARD.encode(chunk)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"))
}

/// What a certificate says. Reading one does not verify it; a handshake does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub identity: Identity,
    pub issued: SystemTime,
    pub expires: SystemTime,
}

impl Certificate {
    pub fn read(der: &[u8]) -> Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(Error::unusable("the certificate is damaged"))?;
        let names = parsed.subject_alternative_name().ok().flatten();
        let identity = names
            .and_then(|names| names.value.general_names.iter().find_map(identity_in))
            .ok_or_else(|| {
                Error::Unusable("the certificate names no identity that this release knows".into())
            })?;
        let validity = parsed.validity();
        Ok(Self {
            identity,
            issued: SystemTime::from(validity.not_before.to_datetime()) + CLOCK_SKEW,
            expires: validity.not_after.to_datetime().into(),
        })
    }

    /// The time until a third of its life has passed, which leaves two thirds to renew it in.
    pub fn renew_in(&self) -> Duration {
        let life = self.expires.duration_since(self.issued).unwrap_or_default();
        (self.issued + life / 3).duration_since(SystemTime::now()).unwrap_or_default()
    }
}

fn identity_in(name: &GeneralName<'_>) -> Option<Identity> {
    let GeneralName::URI(uri) = name else { return None };
    let bytes = URL_SAFE_NO_PAD.decode(uri.strip_prefix(IDENTITY_PREFIX)?).ok()?;
    postcard::from_bytes(&bytes).ok()
}
