//! Real QUIC on loopback.

use std::time::Duration;

use squall_protocol::access::{Credentials, Identity, Role};
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::master::{MasterCall, Sample};
use squall_protocol::{CredentialId, Refusal};
use squall_transport::{
    Admit, Authority, Certificate, Connection, Endpoint, Error, Profile, Receiver, Sender, bind,
};
use tokio::task::JoinSet;
use tokio::time::timeout;

const DAY: Duration = Duration::from_secs(86_400);

fn member(number: u64) -> Identity {
    Identity::Member { credential: CredentialId(number), role: Role::Admin }
}

fn credentials(authority: &Authority, number: u64) -> Credentials {
    authority.credentials(&member(number), DAY).unwrap()
}

fn sample(text: &str) -> Sample {
    Sample { component: text.into() }
}

fn listen(credentials: &Credentials, profile: Profile, admit: Admit) -> (Endpoint, String) {
    let socket = bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (Endpoint::listen(socket, credentials, profile, admit).unwrap(), address)
}

/// Answers each call with its text and who made it.
async fn echo(connection: Connection) {
    while let Ok(incoming) = connection.accept().await {
        if let Ok((request, mut sender, _)) = incoming.request().await {
            let MasterCall::Sample(Sample { component }) = request.call else {
                panic!("another call")
            };
            sender.reply::<Sample>(&format!("{component} {:?}", connection.peer())).await.ok();
        }
    }
}

struct Server {
    authority: Authority,
    endpoint: Endpoint,
    address: String,
    _task: JoinSet<()>,
}

impl Server {
    fn start(admit: Admit) -> Self {
        let authority = Authority::generate();
        let (endpoint, address) = listen(&credentials(&authority, 1), Profile::Control, admit);
        let (mut task, accepting) = (JoinSet::new(), endpoint.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Some(connection) = accepting.accept().await {
                connections.spawn(echo(connection));
            }
        });
        Self { authority, endpoint, address, _task: task }
    }

    fn client(&self) -> Endpoint {
        Endpoint::client(&credentials(&self.authority, 2)).unwrap()
    }

    async fn call_from(&self, client: Endpoint) -> Result<String, Error> {
        client.connect(&self.address, |_| true).await?.call(sample("hello")).await
    }
}

/// Both ends of a connection: the dialler's, then the listener's.
async fn pair(profile: Profile) -> (Connection, Connection) {
    let authority = Authority::generate();
    let (server, address) = listen(&credentials(&authority, 1), profile, Admit::Certified);
    let (client, _) = listen(&credentials(&authority, 2), profile, Admit::Certified);
    let (dialled, accepted) = tokio::join!(client.connect(&address, |_| true), server.accept());
    (dialled.unwrap(), accepted.unwrap())
}

#[tokio::test]
async fn each_side_learns_who_the_other_is() {
    let server = Server::start(Admit::Certified);
    let by_name = server.address.replace("127.0.0.1", "localhost");
    let connection = server.client().connect(&by_name, |peer| *peer == member(1)).await.unwrap();
    assert_eq!(connection.call(sample("hi")).await, Ok(format!("hi {:?}", Some(member(2)))));

    let mistaken = server.client().connect(&server.address, |peer| *peer == member(9)).await;
    assert!(matches!(mistaken, Err(Error::Untrusted(_))));
}

#[tokio::test]
async fn the_side_that_accepted_can_call_too() {
    let (dialled, accepted) = pair(Profile::Control).await;
    tokio::select! {
        () = echo(dialled) => panic!("the connection ended"),
        reply = accepted.call(sample("back")) => assert!(reply.unwrap().starts_with("back")),
    }
}

#[tokio::test]
async fn another_clusters_certificate_is_refused_on_either_side() {
    let server = Server::start(Admit::Anyone);
    let foreign = credentials(&Authority::generate(), 2);
    let error = server.call_from(Endpoint::client(&foreign).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("another cluster"), "{error}");

    let trusting = Credentials { authority: server.authority.certificate().to_vec(), ..foreign };
    let error = server.call_from(Endpoint::client(&trusting).unwrap()).await.unwrap_err();
    assert!(matches!(error, Error::Untrusted(_)), "{error}");
    assert!(server.call_from(server.client()).await.is_ok());
}

#[tokio::test]
async fn another_version_is_refused_in_the_handshake() {
    let server = Server::start(Admit::Anyone);
    #[expect(deprecated, reason = "it picks the one provider that is built in")]
    let mut tls = rustls::ClientConfig::builder()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"squall/0".to_vec()];
    let tls = quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();
    let client = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
    let config = quinn::ClientConfig::new(std::sync::Arc::new(tls));
    let dial = client.connect_with(config, server.address.parse().unwrap(), "squall").unwrap();
    assert_eq!(Error::from(dial.await.unwrap_err()), Error::Version);
}

#[tokio::test]
async fn an_expired_certificate_is_refused() {
    let server = Server::start(Admit::Anyone);
    let brief = server.authority.credentials(&member(2), Duration::ZERO).unwrap();
    let expires = Certificate::read(&brief.certificate).unwrap().expires;
    while expires.elapsed().unwrap_or_default() < Duration::from_secs(1) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let error = server.call_from(Endpoint::client(&brief).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("our certificate has expired"), "{error}");
}

#[tokio::test]
async fn a_peer_without_a_certificate_gets_in_only_where_admitted_and_says_little() {
    let closed = Server::start(Admit::Certified);
    let refused = closed.call_from(Endpoint::anonymous(closed.authority.hash()).unwrap()).await;
    assert!(matches!(refused, Err(Error::Untrusted(_))), "{refused:?}");

    let open = Server::start(Admit::Anyone);
    let anonymous = Endpoint::anonymous(open.authority.hash()).unwrap();
    let connection = anonymous.connect(&open.address, |_| true).await.unwrap();
    assert_eq!(connection.call(sample("hi")).await, Ok("hi None".into()));
    let error = connection.call(sample(&"x".repeat(5000))).await.unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[tokio::test]
async fn new_credentials_apply_to_new_connections_and_spare_old_ones() {
    let server = Server::start(Admit::Certified);
    let old = server.client().connect(&server.address, |_| true).await.unwrap();
    let reloaded = Authority::load(server.authority.certificate(), &server.authority.key());
    server.endpoint.set_credentials(&credentials(&reloaded.unwrap(), 3)).unwrap();
    let new = server.client().connect(&server.address, |_| true).await.unwrap();
    assert_eq!(new.peer(), Some(&member(3)));
    assert!(old.call(sample("still here")).await.is_ok());
}

#[tokio::test]
async fn a_bad_frame_is_explained_and_harms_only_its_stream() {
    let server = Server::start(Admit::Certified);
    let connection = server.client().connect(&server.address, |_| true).await.unwrap();
    let oversized = (MAX_FRAME_BYTES as u32 + 1).to_le_bytes();
    for (bytes, cause) in [(&oversized[..], "over the limit"), (&[2, 0, 0, 0, 255, 255], "garbled")]
    {
        let (mut send, receive) = connection.quic().open_bi().await.unwrap();
        send.write_all(bytes).await.unwrap();
        let reply: Result<(), Refusal> = Receiver::new(receive).expect().await.unwrap();
        assert!(reply.unwrap_err().to_string().contains(cause));
    }
    let too_big = connection.call(sample(&"x".repeat(MAX_FRAME_BYTES))).await;
    assert!(matches!(too_big, Err(Error::Frame(_))));
    assert!(connection.call(sample("fine")).await.is_ok());
}

#[tokio::test]
async fn frames_survive_cancelled_sends_and_receives_and_raw_bytes_follow() {
    let (dialled, accepted) = pair(Profile::Control).await;
    let mut sender = Sender::new(dialled.quic().open_bi().await.unwrap().0);
    let big = "x".repeat(3 << 20);
    // It is wider than the stream's window, and nobody is reading.
    assert!(timeout(Duration::from_millis(20), sender.send(&big)).await.is_err());
    let mut receiver = Receiver::new(accepted.quic().accept_bi().await.unwrap().1);
    assert!(timeout(Duration::from_millis(20), receiver.receive::<String>()).await.is_err());

    let send = async move {
        sender.send("second").await.unwrap();
        sender.raw().write_all(b"raw").await.unwrap();
    };
    let receive = async {
        assert!(receiver.expect::<String>().await.unwrap() == big);
        assert_eq!(receiver.expect::<String>().await.unwrap(), "second");
        assert_eq!(receiver.raw().read_to_end(9).await.unwrap(), b"raw");
    };
    tokio::join!(send, receive);
}

#[tokio::test]
async fn the_bulk_profile_holds_thousands_of_open_streams() {
    let (dialled, accepted) = pair(Profile::Bulk).await;
    let mut open = Vec::new();
    for number in 0..2000_u32 {
        let mut sender = Sender::new(dialled.quic().open_uni().await.unwrap());
        sender.send(&number).await.unwrap();
        open.push(sender);
    }
    for number in 0..2000_u32 {
        let mut receiver = Receiver::new(accepted.quic().accept_uni().await.unwrap());
        assert_eq!(receiver.expect().await, Ok(number));
    }
}

#[tokio::test]
async fn bulk_packets_grow_past_what_ten_can_be_sent_in_one_call() {
    let (dialled, accepted) = pair(Profile::Bulk).await;
    let mut sender = Sender::new(dialled.quic().open_uni().await.unwrap());
    sender.send(&()).await.unwrap();
    let mut receiver = Receiver::new(accepted.quic().accept_uni().await.unwrap());
    receiver.expect::<()>().await.unwrap();
    let (sent, mut received) = (Vec::from_iter((0..=250).cycle().take(1 << 20)), vec![0; 1 << 20]);
    let mut rounds_with_large_packets = 0;
    let transfer = async {
        while rounds_with_large_packets < 8 {
            let (write, read) =
                (sender.raw().write_all(&sent), receiver.raw().read_exact(&mut received));
            tokio::try_join!(async { write.await.map_err(drop) }, async {
                read.await.map_err(drop)
            })
            .unwrap();
            assert!(received == sent);
            let is_large = dialled.quic().stats().path.current_mtu > 10_000;
            rounds_with_large_packets = if is_large { rounds_with_large_packets + 1 } else { 0 };
        }
    };
    timeout(Duration::from_secs(60), transfer).await.unwrap();
}

#[tokio::test]
async fn a_call_that_is_answered_tells_neither_side_to_stop() {
    let (dialled, accepted) = pair(Profile::Control).await;
    let calls = async {
        for _ in 0..10 {
            dialled.call(sample("ping")).await.unwrap();
        }
    };
    tokio::select! {
        () = calls => {}
        () = echo(accepted.clone()) => panic!("the connection ended"),
    }
    assert_eq!([dialled, accepted].map(|it| it.quic().stats().frame_tx.stop_sending), [0, 0]);
}

#[tokio::test]
async fn noise_and_a_stalled_handshake_block_nobody() {
    let server = Server::start(Admit::Certified);
    // A relay that passes on a client's first packet, and nothing after it.
    let relay = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (stalled, through) = (server.client(), relay.local_addr().unwrap().to_string());
    let mut packet = [0; 1500];
    let length = tokio::select! {
        _ = stalled.connect(&through, |_| true) => panic!("the relay does not answer"),
        length = relay.recv(&mut packet) => length.unwrap(),
    };
    relay.send_to(&packet[..length], &server.address).await.unwrap();
    relay.send_to(&[0xc3; 1200], &server.address).await.unwrap();
    assert!(server.call_from(server.client()).await.is_ok());
}

#[test]
fn a_restarted_server_resets_its_old_connections() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let authority = Authority::generate();
    let (ours, socket) = (credentials(&authority, 1), bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap().to_string();
    let serve =
        || Endpoint::listen(socket.try_clone().unwrap(), &ours, Profile::Control, Admit::Certified);
    let client = Endpoint::client(&credentials(&authority, 2)).unwrap();

    // Once its runtime stands still, the first server is as silent as a killed process.
    let (live, frozen) =
        (runtime(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let dial = live.spawn(async move {
        let connection = client.connect(&address, |_| true).await.unwrap();
        connection.call(sample("hello")).await.unwrap();
        connection
    });
    let connection = frozen.block_on(async {
        tokio::spawn(echo(serve().unwrap().accept().await.unwrap()));
        dial.await.unwrap()
    });
    live.block_on(async {
        let _restarted = serve().unwrap();
        let error = connection.call(sample("anyone?")).await.unwrap_err();
        assert!(error.to_string().contains("reset by peer"), "{error}");
    });
}

#[test]
fn a_port_in_use_is_named() {
    let taken = bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = bind(&address).unwrap_err().to_string();
    assert!(error.contains(&address) && error.contains("in use"), "{error}");
}
