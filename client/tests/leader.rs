//! A client against scripted managers, over real QUIC.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use squall_client::{Client, Error};
use squall_protocol::access::{Credentials, Identity, Issued, Role};
use squall_protocol::manager::{
    ClusterInfo, DescribeCluster, Download, ListNodes, ManagerCall, Renew, Upload, UploadStep,
};
use squall_protocol::{Address, BlobHash, CredentialId, ManagerId, Refusal, RequestId};
use squall_transport::{Admit, Authority, Certificate, Connection, Endpoint, Profile, bind};
use tokio::task::JoinSet;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Script {
    leader: Option<Address>,
    /// Calls that the leader turns away before it serves one.
    busy_for: u32,
    /// The next upload takes this long, and then fails.
    breaks_after: Option<Duration>,
    requests: Vec<RequestId>,
    blob: Vec<u8>,
}

struct Cluster {
    authority: Arc<Authority>,
    addresses: Vec<Address>,
    script: Arc<Mutex<Script>>,
    tasks: JoinSet<()>,
}

impl Cluster {
    fn of(managers: usize) -> Self {
        let mut cluster = Self {
            authority: Authority::generate().into(),
            addresses: Vec::new(),
            script: Arc::default(),
            tasks: JoinSet::new(),
        };
        for _ in 0..managers {
            let socket = bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap().to_string();
            let ours = cluster.credentials(Role::Manager(ManagerId(1)));
            let endpoint =
                Endpoint::listen(socket, &ours, Profile::Control, Admit::Anyone).unwrap();
            cluster.addresses.push(address.clone());
            let (script, authority) = (cluster.script.clone(), cluster.authority.clone());
            script.lock().leader = Some(address.clone());
            cluster.tasks.spawn(async move {
                let mut connections = JoinSet::new();
                while let Some(connection) = endpoint.accept().await {
                    connections.spawn(serve(
                        connection,
                        address.clone(),
                        authority.clone(),
                        script.clone(),
                    ));
                }
            });
        }
        cluster
    }

    fn credentials(&self, role: Role) -> Credentials {
        let identity = Identity::Member { credential: CredentialId(1), role };
        self.authority.credentials(&identity, HOUR).unwrap()
    }

    fn client(&self, managers: &[Address]) -> Client {
        Client::with_credentials(&self.credentials(Role::Admin), managers.to_vec()).unwrap()
    }
}

async fn serve(
    connection: Connection,
    address: Address,
    authority: Arc<Authority>,
    script: Arc<Mutex<Script>>,
) -> squall_transport::Result<()> {
    loop {
        let (request, mut sender, mut receiver) = connection.accept().await?.request().await?;
        if let ManagerCall::WatchManagers(_) = request.call {
            continue;
        }
        let refusal = {
            let mut script = script.lock();
            script.requests.push(request.id);
            if script.leader.as_ref() != Some(&address) {
                Some(Refusal::NotLeader { leader: script.leader.clone() })
            } else {
                script.busy_for.checked_sub(1).map(|left| {
                    script.busy_for = left;
                    Refusal::Unavailable("busy".into())
                })
            }
        };
        match (refusal, request.call) {
            (Some(refusal), _) => sender.refuse(&refusal).await?,
            (_, ManagerCall::ListNodes(_)) => sender.reply::<ListNodes>(&Vec::new()).await?,
            (_, ManagerCall::DescribeCluster(_)) => {
                sender.reply::<DescribeCluster>(&ClusterInfo { managers: Vec::new() }).await?;
            }
            (_, ManagerCall::Upload(_)) => {
                sender.reply::<Upload>(&UploadStep::Send).await?;
                let blob = receiver.raw().read_to_end(usize::MAX).await.unwrap();
                let breaks_after = script.lock().breaks_after.take();
                if let Some(time) = breaks_after {
                    tokio::time::sleep(time).await;
                    sender.refuse(&Refusal::NotLeader { leader: None }).await?;
                    continue;
                }
                script.lock().blob = blob;
                sender.reply::<Upload>(&UploadStep::Stored).await?;
            }
            (_, ManagerCall::Download(_)) => {
                let blob = script.lock().blob.clone();
                sender.reply::<Download>(&(blob.len() as u64)).await?;
                sender.raw().write_all(&blob).await?;
            }
            (_, ManagerCall::Renew(Renew { public_key })) => {
                let certificate = authority.issue(&public_key, connection.peer().unwrap(), HOUR)?;
                let (authority, managers) = (authority.certificate().into(), vec![address.clone()]);
                sender.reply::<Renew>(&Issued { authority, certificate, managers }).await?;
            }
            (_, other) => panic!("no script for {other:?}"),
        }
    }
}

#[tokio::test]
async fn a_call_passes_a_dead_manager_and_a_follower_under_one_request_id() {
    let cluster = Cluster::of(2);
    let dead = bind("127.0.0.1:0").unwrap();
    cluster.script.lock().busy_for = 2;
    let known = [dead.local_addr().unwrap().to_string(), cluster.addresses[0].clone()];
    let client = cluster.client(&known);
    // Spawning also proves that the call's future can move between threads.
    let calling = client.clone();
    tokio::spawn(async move { calling.call(ListNodes).await }).await.unwrap().unwrap();

    assert_eq!(client.managers()[0], cluster.addresses[1]);
    let requests = &cluster.script.lock().requests;
    assert!(requests.len() >= 4 && requests.iter().all(|id| *id == requests[0]), "{requests:?}");
}

#[tokio::test]
async fn a_silent_cluster_and_a_leaderless_one_are_told_apart() {
    let cluster = Cluster::of(1);
    let dead = bind("127.0.0.1:0").unwrap();
    let address = dead.local_addr().unwrap().to_string();
    let client = cluster.client(std::slice::from_ref(&address));
    let error = client.with_patience(Duration::from_millis(100)).call(ListNodes).await.unwrap_err();
    assert!(error.to_string().contains(&format!("cannot reach the cluster at {address}")));

    let client = cluster.client(&cluster.addresses);
    client.call(ListNodes).await.unwrap();
    cluster.script.lock().leader = None;
    let error = client.with_patience(Duration::from_millis(100)).call(ListNodes).await.unwrap_err();
    assert!(error.to_string().contains("no leader"), "{error}");
}

#[tokio::test]
async fn a_blob_makes_the_round_trip_and_a_damaged_one_is_caught() {
    let cluster = Cluster::of(1);
    let client = cluster.client(&cluster.addresses);
    let folder = tempfile::tempdir().unwrap();
    let (sent, fetched) = (folder.path().join("sent"), folder.path().join("fetched"));
    let bytes: Vec<u8> = (0..700_000_u32).flat_map(u32::to_le_bytes).collect();
    let hash = BlobHash(blake3::hash(&bytes).into());
    std::fs::write(&sent, &bytes).unwrap();

    client.upload(None, hash, &sent).await.unwrap();
    client.download(&Default::default(), hash, &fetched).await.unwrap();
    assert!(std::fs::read(&fetched).unwrap() == bytes);

    cluster.script.lock().blob[12_345] ^= 1;
    let download = async move { client.download(&Default::default(), hash, &fetched).await };
    let error = tokio::spawn(download).await.unwrap().unwrap_err();
    assert!(matches!(&error, Error::Transport(_)) && error.to_string().contains("damaged"));
}

#[tokio::test]
async fn a_certificate_that_is_due_is_renewed_even_if_the_first_save_fails() {
    let cluster = Cluster::of(1);
    let client = cluster.client(&cluster.addresses);
    let identity = Identity::Member { credential: CredentialId(1), role: Role::Admin };
    let due = cluster.authority.credentials(&identity, Duration::ZERO).unwrap();
    let (saves, mut saved) = tokio::sync::mpsc::channel(1);
    let mut disk_is_full = true;
    let renewing = client.keep_renewed(due, |renewed| match std::mem::take(&mut disk_is_full) {
        true => Err("the disk is full"),
        false => saves.try_send(renewed.clone()).or(Err("saved twice")),
    });
    let renewed = tokio::select! {
        never = renewing => match never {},
        renewed = saved.recv() => renewed.unwrap(),
    };
    assert!(Certificate::read(&renewed.certificate).unwrap().renew_in() > HOUR / 4);
    client.call(ListNodes).await.unwrap();
}

#[tokio::test]
async fn a_long_upload_that_breaks_is_tried_again_though_it_was_not_the_first_try() {
    let (cluster, patience) = (Cluster::of(1), Duration::from_secs(3));
    cluster.script.lock().busy_for = 1;
    cluster.script.lock().breaks_after = Some(patience);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "bytes").unwrap();
    let client = cluster.client(&cluster.addresses).with_patience(patience);
    client.upload(None, BlobHash(blake3::hash(b"bytes").into()), file.path()).await.unwrap();
    assert_eq!(cluster.script.lock().blob, b"bytes");
}
