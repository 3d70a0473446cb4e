//! Every call, tried as every role. All calls that name anything name the job `ads/target`.

use std::collections::BTreeSet;
use std::time::Duration;

use squall_protocol::access::{Hidden, TokenRole};
use squall_protocol::cluster::{Backup, ReadClock, RemoveManager, ShowAuthority, WatchManagers};
use squall_protocol::container::NodeGrant;
use squall_protocol::job::JobRef;
use squall_protocol::manager::*;
use squall_protocol::master::Record;
use squall_protocol::{Refusal, Request, TokenId};
use squall_transport::{Connection, Endpoint, Error, Key, Receiver, Sender, new_request_id};

use self::Who::*;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    NoCertificate,
    Revoked,
    Admin,
    User,
    ParentsUser,
    ChildsUser,
    OthersUser,
    Viewer,
    OthersViewer,
    /// Of the node that the job's master is on.
    Host,
    OtherAgent,
    Manager,
    OwnMaster,
    OwnWorker,
    /// Of another job of the same tenant.
    SiblingMaster,
    EndedMaster,
}

const USERS: &[Who] = &[Admin, User, ParentsUser];
const VIEWERS: &[Who] = &[Admin, User, ParentsUser, Viewer];
const PEOPLE: &[Who] = &[Admin, User, ParentsUser, ChildsUser, OthersUser, Viewer, OthersViewer];
const DAEMONS: &[Who] = &[Host, OtherAgent, Manager];
const MASTERS: &[Who] = &[OwnMaster, SiblingMaster];

/// Each call, and who may make it. Where it would change the stage, it is one that fails later.
fn table(target: &NodeGrant) -> Vec<(ManagerCall, Vec<Who>)> {
    let tenant = Some(target.tenant.clone());
    let job = JobRef { tenant: tenant.clone(), name: target.job_name.clone() };
    let missing = JobRef { name: name("absent"), ..job.clone() };
    let members = [PEOPLE, DAEMONS].concat();
    let certified = [&members, MASTERS, &[OwnWorker]].concat();
    let public_key = Key::generate().public();
    let (hash, secret, absent) = (target.artifacts.program, Hidden(vec![1]), TokenId(9999));
    let hour = Duration::from_secs(3600);
    let redeem = Redeem {
        token: absent,
        secret: secret.clone(),
        public_key: vec![],
        purpose: Purpose::Login,
    };
    let submit =
        Submit { job: job.clone(), spec: spec(hash), platform: PLATFORM.to_owned(), fresh: false };
    let mut huge = node("n");
    huge.address = "x".repeat(5000);
    fn row(call: impl Into<ManagerCall>, allowed: &[Who]) -> (ManagerCall, Vec<Who>) {
        (call.into(), allowed.to_vec())
    }
    vec![
        row(redeem, &[&certified[..], &[NoCertificate]].concat()),
        row(Renew { public_key }, &members),
        row(CreateToken { name: None, role: TokenRole::Admin, uses: 1, ttl: hour }, &[Admin]),
        row(ListTokens, &[Admin]),
        row(RevokeToken { token: absent }, &[Admin]),
        row(ReadAudit { tenant: tenant.clone() }, USERS),
        row(SetTenants { changes: vec![], reset: false }, &[Admin]),
        row(ListTenants, PEOPLE),
        row(RemoveTenant { tenant: target.tenant.clone() }, &[Admin]),
        row(SetSecret { tenant: tenant.clone(), name: name("s"), value: secret }, USERS),
        row(ListSecrets { tenant: tenant.clone() }, USERS),
        row(RemoveSecret { tenant: tenant.clone(), name: name("s") }, USERS),
        row(ListNodes, PEOPLE),
        row(DescribeCluster, &certified),
        row(WatchManagers, &certified),
        row(RemoveManager { manager: Default::default() }, &[Admin]),
        row(Backup, &[Admin]),
        row(
            Upload { tenant: tenant.clone(), hash, bytes: 6 },
            &[USERS, MASTERS, &[OwnWorker]].concat(),
        ),
        row(Download { tenant: target.tenant.clone(), hash }, &[Host]),
        row(
            Update { submit: Submit { platform: String::new(), ..submit.clone() }, patience: hour },
            USERS,
        ),
        row(
            Rebalance {
                job: missing.clone(),
                layout: Default::default(),
                reset: true,
                patience: hour,
            },
            USERS,
        ),
        row(Rollback { job: job.clone(), patience: hour }, USERS),
        row(DrainNode { node: name("absent"), within: None }, &[Admin]),
        row(RemoveNode { node: name("absent") }, &[Admin]),
        row(WatchNode { node: name("absent") }, &[Admin]),
        row(ListState { tenant: tenant.clone() }, VIEWERS),
        row(ReadState { job: job.clone() }, USERS),
        row(RemoveState { job: missing }, USERS),
        row(submit, USERS),
        row(
            squall_protocol::drpc::Drpc {
                tenant: tenant.clone(),
                function: "absent".into(),
                args: String::new(),
                within: hour,
            },
            USERS,
        ),
        row(ListJobs { tenant: tenant.clone() }, VIEWERS),
        row(Survey { tenant: tenant.clone() }, VIEWERS),
        row(Status { job: job.clone(), watch: false }, VIEWERS),
        row(
            Logs { job: JobRef { name: name("absent"), ..job.clone() }, query: Default::default() },
            VIEWERS,
        ),
        row(
            Tap { job: JobRef { name: name("absent"), ..job.clone() }, component: "c".into() },
            VIEWERS,
        ),
        row(SetActive { job: job.clone(), active: true }, USERS),
        row(Kill { job, wait: hour }, USERS),
        row(ServeNode { node: huge }, &[Host, OtherAgent]),
        row(Provision { grant: target.id, public_key: None }, &[Host]),
        row(RunJob { attempt: 1 }, MASTERS),
        row(ReadRecord, MASTERS),
        row(Rescale { attempt: 0, layout: Default::default() }, MASTERS),
        row(
            WriteRecord {
                attempt: 1,
                record: Record { version: 9, bytes: vec![], ..Record::default() },
            },
            MASTERS,
        ),
        row(Peer, &[Manager]),
        row(Bearer { token: absent, secret: Hidden(vec![1]), call: Hidden(vec![]) }, &[Manager]),
        row(ReadClock, &members),
        row(WhoAmI, &members),
        row(ShowAuthority, &members),
    ]
}

/// Whether the call got past authorisation, whatever became of it then.
async fn is_let_in(connection: &Connection, call: ManagerCall) -> bool {
    let (send, receive) = connection.quic().open_bi().await.unwrap();
    let mut sender = Sender::new(send);
    sender.send(&Request { id: new_request_id(), call }).await.unwrap();
    drop(sender);
    match soon("a reply", Receiver::new(receive).receive::<Result<(), Refusal>>()).await {
        Ok(Some(Err(Refusal::Denied(why)))) => why.contains("token is unknown"),
        Ok(Some(Err(Refusal::Stale(_)))) => false,
        Ok(Some(Err(refusal @ (Refusal::NotLeader { .. } | Refusal::Unavailable(_))))) => {
            panic!("no verdict: {refusal}")
        }
        // A reply with contents is not a `()`.
        Ok(_) | Err(Error::Frame(_)) => true,
        Err(error) => panic!("no verdict: {error}"),
    }
}

#[tokio::test]
async fn every_call_is_open_to_exactly_its_roles() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("corp/ads").await;
    let mut host = cluster.agent(node("host")).await;
    let mut masters = Vec::new();
    for job in ["target", "sibling", "ended"] {
        submit(&user, job).await;
        masters.push(host.run_master(job).await);
    }
    let worker = masters[0].workers(1).await.grants[0].id;
    masters[2].finish("").await;
    masters[2].refusal().await;
    let other_agent = cluster.agent(node("other")).await;
    let member = async |role, purpose| redeem(&cluster.token(role).await, purpose).await;
    let token = cluster.token(TokenRole::Admin).await;
    let revoked = redeem(&token, Purpose::Login).await;
    cluster.admin.call(RevokeToken { token: token.id }).await.unwrap();
    let clients = [
        (Revoked, revoked),
        (Admin, cluster.admin.clone()),
        (User, user),
        (ParentsUser, cluster.user("corp").await),
        (ChildsUser, cluster.user("corp/ads/reports").await),
        (OthersUser, cluster.user("corp/adsense").await),
        (Viewer, member(TokenRole::Viewer(tenant("corp/ads")), Purpose::Login).await),
        (OthersViewer, member(TokenRole::Viewer(tenant("default")), Purpose::Login).await),
        (Host, host.client.clone()),
        (OtherAgent, other_agent.client.clone()),
        (Manager, member(TokenRole::Manager, Purpose::Manager).await),
        (OwnMaster, masters[0].client.clone()),
        (OwnWorker, host.container(worker).await),
        (SiblingMaster, masters[1].client.clone()),
        (EndedMaster, masters[2].client.clone()),
    ];
    let endpoints = clients.iter().map(|(who, client)| (*who, client.endpoint().clone()));
    let stranger = (NoCertificate, Endpoint::anonymous(token.authority).unwrap());

    let table = table(&masters[0].grant);
    let covered: BTreeSet<_> = table.iter().map(|(call, _)| call.name()).collect();
    assert_eq!(covered, ManagerCall::NAMES.iter().copied().collect());
    let mut wrong = Vec::new();
    for (who, endpoint) in endpoints.chain([stranger]) {
        let connection = endpoint.connect(&cluster.managers[0].address, |_| true).await.unwrap();
        for (call, allowed) in &table {
            // A stranger's frames are too small for this one, which is refused unread.
            let call = match call {
                ManagerCall::ServeNode(_) if who == NoCertificate => {
                    ServeNode { node: node("n") }.into()
                }
                call => call.clone(),
            };
            let name = call.name();
            if is_let_in(&connection, call).await != allowed.contains(&who) {
                wrong.push((who, name));
            }
        }
    }
    assert_eq!(wrong, []);
}

#[tokio::test]
async fn a_masters_credentials_reach_only_its_own_job() {
    let cluster = Cluster::start(1).await;
    let mut agent = cluster.agent(node("n")).await;
    submit(&cluster.admin, "victim").await;
    submit(&cluster.admin, "meddler").await;
    let (mut victim, mut meddler) =
        (agent.run_master("victim").await, agent.run_master("meddler").await);
    let held = victim.workers(1).await.grants;
    let record = Record { version: 0, bytes: b"private".to_vec(), ..Record::default() };
    victim.client.call(WriteRecord { attempt: 1, record }).await.unwrap();

    assert_eq!(meddler.client.call(ReadRecord).await.unwrap(), Record::default());
    let ask = squall_protocol::master::Ask { each: WORKER, slots: vec![0], ..Default::default() };
    let give_up = vec![held[0].id, victim.grant.id];
    meddler.send(squall_protocol::master::MasterUpdate::Want { ask, give_up }).await;
    meddler.allocation(|allocation| allocation.grants.len() == 1).await;
    assert_eq!(victim.workers(2).await.grants[..1], held);
}

#[tokio::test]
async fn an_http_token_has_the_rights_of_its_role_and_buys_no_certificate() {
    let cluster = Cluster::start(1).await;
    let user = cluster.user("corp/ads").await;
    let mut host = cluster.agent(node("host")).await;
    submit(&user, "target").await;
    let master = host.run_master("target").await;
    let manager = redeem(&cluster.token(TokenRole::Manager).await, Purpose::Manager).await;
    let address = &cluster.managers[0].address;
    let connection = manager.endpoint().connect(address, |_| true).await.unwrap();
    let holders = [
        (Admin, None, false),
        (Viewer, None, true),
        (User, Some("corp/ads"), false),
        (Viewer, Some("corp/ads"), true),
        (OthersUser, Some("default"), false),
        (OthersViewer, Some("default"), true),
    ];
    let mut wrong = Vec::new();
    for (who, of, read_only) in holders {
        let token = cluster.token(TokenRole::Http { tenant: of.map(tenant), read_only }).await;
        for (call, allowed) in table(&master.grant) {
            let name = call.name();
            let call = Hidden(postcard::to_stdvec(&call).unwrap());
            let call = Bearer { token: token.id, secret: token.secret.clone(), call };
            let expected = allowed.contains(&who) && name != "Renew";
            if is_let_in(&connection, call.into()).await != expected {
                wrong.push((who, of, name));
            }
        }
    }
    assert_eq!(wrong, []);
}
