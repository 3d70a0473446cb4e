//! Someone who calls the HTTP API.

use std::time::Duration;

use reqwest::header::HeaderMap;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Api {
    pub url: String,
    token: Option<String>,
    trusted: rustls::RootCertStore,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// Expects success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.text
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Expects that status, and returns the error's message.
    #[track_caller]
    pub fn fails(self, status: u16) -> String {
        assert_eq!(self.status, status, "{self:?}");
        let failure: Value = serde_json::from_str(&self.text).unwrap();
        failure["errorMessage"].as_str().unwrap().to_owned()
    }
}

impl Api {
    /// At the address that a daemon has announced in its log.
    #[track_caller]
    pub fn announced_in(log: &str) -> Self {
        let url = log.lines().find_map(|line| line.strip_prefix("HTTP is served at ")).unwrap();
        Self::at(&url.replace("0.0.0.0", "127.0.0.1"))
    }

    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), token: None, trusted: rustls::RootCertStore::empty() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    pub fn trusting(mut self, pem: &str) -> Self {
        self.trusted.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
        self
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        self.try_send(method, path, body).unwrap()
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Answer> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.trusted.clone())
            .with_no_client_auth();
        let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls);
        let client = client.timeout(PATIENCE).build()?;
        let mut request = client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let response = request.body(body.into()).send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Ok(Answer { status, headers, text: response.text().await? })
        })
    }
}
