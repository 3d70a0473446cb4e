//! Runs Kafka, from the jars that `tests/kafka/install` fetches.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Cluster, KafkaServer, Place, Running, Server, wait_until};

/// What the controller logs when it gives a broker up.
const FENCING: &str = "Fencing broker";
const LOG_FENCING: &str =
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.controller.ReplicationControlManager=info";

/// A broker for crashing, whose controller is another process.
///
/// A broker that comes back before its controller has given it up takes its partitions, and loses
/// them a moment later. Kafka 4.4 then calls a transaction complete without writing its markers.
pub struct MortalBroker {
    controller: Running,
    server: Server,
}

impl MortalBroker {
    /// Returns once the controller has noticed.
    pub fn kill(&mut self) {
        let fencings = || self.controller.stderr().matches(FENCING).count();
        let before = fencings();
        self.server.kill();
        wait_until("the controller to give the broker up", || fencings() > before);
    }

    /// Only after [`Self::kill`].
    pub fn revive(&mut self) {
        self.server.restart();
    }
}

impl KafkaServer {
    /// Starts soonest and takes least room.
    pub const LIGHT: &[&str] = &["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

    /// The broker is its own controller, and so is not for crashing.
    pub fn start(java_flags: &'static [&'static str]) -> (Server, Self) {
        let site = Site::new(1);
        let listeners = format!("{},{}", site.broker_listeners(), site.controller_listener());
        site.format("data", 1, "broker,controller", &listeners);
        site.start_broker(java_flags)
    }

    pub fn start_mortal() -> (MortalBroker, Self) {
        let site = Site::new(2);
        site.format("controller", 2, "controller", &site.controller_listener());
        let controller = Running::start(node(
            &site.place,
            "controller",
            &[Self::LIGHT, &[LOG_FENCING]].concat(),
        ));
        site.format("data", 1, "broker", &site.broker_listeners());
        let (server, kafka) = site.start_broker(Self::LIGHT);
        (MortalBroker { controller, server }, kafka)
    }
}

/// The addresses and the folder of one cluster.
struct Site {
    place: Place,
    kafka: KafkaServer,
    controller_id: u32,
    controller_address: String,
}

impl Site {
    fn new(controller_id: u32) -> Self {
        let place = Place::unused();
        let [sasl_address, mutual_address, controller_address] =
            [(); 3].map(|()| Cluster::unused_address());
        let (address, folder) = (place.address.to_string(), place.folder().to_owned());
        let kafka = KafkaServer { address, sasl_address, mutual_address, folder };
        let certificates = &place.certificates;
        fs::write(place.path("both.pem"), certificates.key.clone() + &certificates.cert).unwrap();
        Self { place, kafka, controller_id, controller_address }
    }

    fn broker_listeners(&self) -> String {
        let KafkaServer { address, sasl_address, mutual_address, .. } = &self.kafka;
        format!("PLAINTEXT://{address},SASL_SSL://{sasl_address},SSL://{mutual_address}")
    }

    fn controller_listener(&self) -> String {
        format!("CONTROLLER://{}", self.controller_address)
    }

    /// Makes a node's settings and its folder, which both go by `name`.
    fn format(&self, name: &str, id: u32, roles: &str, listeners: &str) {
        let Self { controller_id, controller_address, .. } = self;
        let (user, password) = (KafkaServer::USER, KafkaServer::PASSWORD);
        let (module, secure) = ("org.apache.kafka.common.security", "listener.name.sasl_ssl");
        let properties = format!(
            "process.roles={roles}
            node.id={id}
            controller.quorum.voters={controller_id}@{controller_address}
            controller.listener.names=CONTROLLER
            listeners={listeners}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,\
                CONTROLLER:PLAINTEXT
            log.dirs={name}
            ssl.keystore.type=PEM
            ssl.keystore.location=both.pem
            ssl.truststore.type=PEM
            ssl.truststore.location=ca.pem
            listener.name.ssl.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            {secure}.plain.sasl.jaas.config={module}.plain.PlainLoginModule required \
                user_{user}=\"{password}\";
            {secure}.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
            {secure}.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=6000
            log.cleaner.backoff.ms=200
            log.cleaner.dedupe.buffer.size=4194304
            log.retention.ms=-1
            "
        );
        let file = format!("{name}.properties");
        fs::write(self.place.path(&file), properties).unwrap();

        let mut format = java(&self.place, KafkaServer::LIGHT, "kafka.tools.StorageTool");
        format.args(["format", "--config", &file, "--cluster-id", "c3F1YWxsLXRlc3RzLWthZg"]);
        for bits in [256, 512] {
            let login = format!("SCRAM-SHA-{bits}=[name={user},password={password}]");
            format.args(["--add-scram", &login]);
        }
        let mut formatting = Running::start(format);
        assert_eq!(formatting.wait().code, Some(0));
    }

    fn start_broker(self, java_flags: &'static [&'static str]) -> (Server, KafkaServer) {
        let probe = self.kafka.clone();
        let command = move |place: &Place| node(place, "data", java_flags);
        let is_ready = move |place: &Place| place.accepts() && probe.answers();
        (Server::start(self.place, command, is_ready), self.kafka)
    }
}

fn node(place: &Place, name: &str, java_flags: &[&str]) -> Command {
    let mut command = java(place, java_flags, "kafka.Kafka");
    command.arg(format!("{name}.properties"));
    command
}

fn java(place: &Place, flags: &[&str], class: &str) -> Command {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let jars = workspace.join(target).join("kafka");
    assert!(jars.is_dir(), "there is no Kafka in {jars:?}: run tests/kafka/install");
    let mut command = Command::new("java");
    // Its native libraries are unpacked into the temporary directory, and a kill leaves them.
    command.args(["-Djava.io.tmpdir=.", "-XX:-UsePerfData"]).args(flags);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-cp").arg(jars.join("*")).arg(class).current_dir(place.folder());
    command
}
