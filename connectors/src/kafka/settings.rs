//! How to reach a cluster, in the terms of its client library.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use squall_topology::Result;

use super::listener::Listener;
use crate::remote::{Login, TIMEOUT};

/// The guarantees rest on these.
const RESERVED: &[&str] = &[
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "enable.ssl.certificate.verification",
    "group.id",
    "request.required.acks",
    "ssl.endpoint.identification.algorithm",
    "transactional.id",
];

/// How a [`Login`]'s user and password are presented.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sasl {
    #[default]
    Plain,
    ScramSha256,
    ScramSha512,
}

/// A Kafka cluster.
#[derive(Clone)]
pub struct Kafka {
    brokers: String,
    login: Login,
    sasl: Sasl,
    properties: BTreeMap<String, String>,
}

impl Kafka {
    /// `host:port` of some of its brokers, with commas between.
    pub fn new(brokers: impl Into<String>) -> Self {
        let (login, sasl, properties) = Default::default();
        Self { brokers: brokers.into(), login, sasl, properties }
    }

    pub fn login(self, login: Login) -> Self {
        Self { login, ..self }
    }

    pub fn sasl(self, sasl: Sasl) -> Self {
        Self { sasl, ..self }
    }

    /// Sets a property of librdkafka, other than those on which the guarantees rest.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    pub(super) fn label(&self) -> String {
        format!("Kafka at {}", self.brokers)
    }

    /// Looks at no value, since a secret has none until the job runs.
    pub(super) fn check(&self, topics: &[String]) -> Result<()> {
        ensure!(!self.brokers.trim().is_empty(), "give at least one broker, as `host:port`");
        ensure!(!topics.is_empty(), "give at least one topic");
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        for topic in topics {
            ensure!(
                (1..250).contains(&topic.len()) && topic.chars().all(is_legal),
                "`{topic}` is not a topic's name, which has up to 249 letters, digits and `._-`"
            );
        }
        let Login { user, password, .. } = &self.login;
        ensure!(
            user.is_some() == password.is_some(),
            "give both `user` and `password`, or neither"
        );
        for key in self.properties.keys() {
            let bare = key.strip_prefix("topic.").unwrap_or(key);
            ensure!(!RESERVED.contains(&bare), "the connector sets the property `{key}` itself");
            if let Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) =
                ClientConfig::new().set(key, "").create_native_config()
            {
                bail!("librdkafka has no property `{key}`");
            }
        }
        Ok(())
    }

    /// `own` are the client's properties, which the user's may replace.
    pub(super) fn config(&self, own: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Warning)
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "squall")
            .set("allow.auto.create.topics", "false")
            .set("socket.timeout.ms", TIMEOUT.as_millis().to_string())
            .set("socket.keepalive.enable", "true");
        let Login { user, password, tls } = &self.login;
        let transport = if tls.is_some() { "ssl" } else { "plaintext" };
        config.set("security.protocol", transport);
        if let Some((user, password)) = user.as_ref().zip(password.as_ref()) {
            let mechanism = match self.sasl {
                Sasl::Plain => "PLAIN",
                Sasl::ScramSha256 => "SCRAM-SHA-256",
                Sasl::ScramSha512 => "SCRAM-SHA-512",
            };
            config
                .set("security.protocol", format!("sasl_{transport}"))
                .set("sasl.mechanism", mechanism)
                .set("sasl.username", user)
                .set("sasl.password", password);
        }
        if let Some(tls) = tls {
            match tls.ca_pem()? {
                Some(ca) => config.set("ssl.ca.pem", ca),
                // The OpenSSL that is built in does not know where this host keeps its authorities.
                None => config.set("ssl.ca.location", "probe"),
            };
            if let Some((cert, key)) = tls.identity_pem()? {
                config.set("ssl.certificate.pem", cert).set("ssl.key.pem", key);
            }
        }
        config.extend(own.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        config.extend(self.properties.clone());
        Ok(config)
    }
}

pub(super) fn create<C: FromClientConfigAndContext<Listener>>(
    config: &ClientConfig,
    listener: Listener,
) -> Result<C> {
    config.create_with_context(listener).map_err(|error| match error {
        // The value may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => anyhow!("the property `{key}` has a wrong value"),
        other => anyhow!("{other}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused_before_the_job_runs() {
        let kafka = || Kafka::new("kafka:9092");
        let refusal =
            |kafka: Kafka, topic: &str| kafka.check(&[topic.into()]).unwrap_err().to_string();
        assert!(refusal(kafka(), "a b").contains("not a topic's name"));
        assert!(refusal(kafka().property("topic.acks", "0"), "t").contains("sets the property"));
        assert!(refusal(kafka().property("lingr.ms", "1"), "t").contains("no property `lingr.ms`"));
        let half = Login { user: Some("ada".into()), ..Login::default() };
        assert!(refusal(kafka().login(half), "t").contains("both `user` and `password`"));
        kafka().property("linger.ms", "<secret linger>").check(&["t".into()]).unwrap();
    }
}
