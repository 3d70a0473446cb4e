//! TLS 1.3 that trusts one CA, and knows peers by identity, not by host name.

use std::sync::{Arc, LazyLock};

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, cipher_suite, kx_group};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use squall_protocol::VERSION;
use squall_protocol::access::Credentials;

use crate::{Admit, Error, Profile, Result};

const DAMAGED: &str = "the credentials are damaged";

#[expect(deprecated, reason = "ring lacks post-quantum key exchange; the alternative is a C build")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![kx_group::X25519],
        ..ring::default_provider()
    })
});

/// The version travels as the ALPN name, so comparing it costs no round trip.
fn protocols() -> Vec<Vec<u8>> {
    vec![format!("squall/{VERSION}").into_bytes()]
}

fn private_key(credentials: &Credentials) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(credentials.key.0.clone().into())
}

fn roots(authority: &[u8]) -> Result<RootCertStore, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.into())?;
    Ok(roots)
}

pub(crate) fn server(
    credentials: &Credentials,
    profile: Profile,
    admit: Admit,
) -> Result<quinn::ServerConfig> {
    let roots = roots(&credentials.authority).map_err(Error::unusable(DAMAGED))?;
    let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
    if admit == Admit::Anyone {
        verifier = verifier.allow_unauthenticated();
    }
    // The CA comes along, because a newcomer has only its hash.
    let chain = vec![credentials.certificate.clone().into(), credentials.authority.clone().into()];
    let mut tls = rustls::ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has a TLS 1.3 suite")
        .with_client_cert_verifier(verifier.build().map_err(Error::unusable(DAMAGED))?)
        .with_single_cert(chain, private_key(credentials))
        .map_err(Error::unusable(DAMAGED))?;
    tls.alpn_protocols = protocols();
    // A resumed session would skip the check of the certificate.
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(profile.accepting().into()).max_incoming(4096);
    Ok(config)
}

pub(crate) fn client(
    authority: [u8; 32],
    credentials: Option<&Credentials>,
    profile: Profile,
) -> Result<quinn::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has a TLS 1.3 suite")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedAuthority(authority)));
    let mut tls = match credentials {
        None => builder.with_no_client_auth(),
        Some(ours) => builder
            .with_client_auth_cert(vec![ours.certificate.clone().into()], private_key(ours))
            .map_err(Error::unusable(DAMAGED))?,
    };
    tls.alpn_protocols = protocols();
    tls.resumption = Resumption::disabled();
    let tls = QuicClientConfig::try_from(tls).expect("the provider has QUIC's initial suite");
    let mut config = quinn::ClientConfig::new(Arc::new(tls));
    config.transport_config(profile.dialling().into());
    Ok(config)
}

/// Accepts a server whose certificate was signed by the CA with this hash.
#[derive(Debug)]
struct PinnedAuthority([u8; 32]);

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = intermediates.iter().find(|sent| blake3::hash(sent) == self.0);
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(end_entity)?,
            &roots(authority.ok_or(CertificateError::UnknownIssuer)?)?,
            &[],
            now,
            PROVIDER.signature_verification_algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
