//! Certificates renew themselves.

use std::path::Path;
use std::time::Duration;

use squall_client::config::Config;
use squall_protocol::access::Hidden;
use squall_tests::{Gateway, squall, wait_until};
use squall_transport::{Authority, Certificate, Key};

use super::support::*;

/// Due after a third of this, which leaves the rest for a busy host.
const SHORT_LIFE: Duration = Duration::from_secs(45);

/// A manager's own record starts with a version, two ids, and the authority's certificate and key.
fn authority_of(data: &Path) -> Authority {
    let record = std::fs::read(data.join("membership")).unwrap();
    let (_, _, _, certificate, key): (u32, u64, u64, Vec<u8>, Hidden) =
        postcard::from_bytes(&record).unwrap();
    Authority::load(&certificate, &key).unwrap()
}

fn shorten(file: &Path, authority: &Authority) {
    let shorten = |config: &mut Config| {
        let ours = &mut config.contexts.values_mut().next().unwrap().credentials;
        let identity = Certificate::read(&ours.certificate).unwrap().identity;
        let key = Key::from_der(&ours.key).unwrap().public();
        ours.certificate = authority.issue(&key, &identity, SHORT_LIFE).unwrap();
    };
    Config::update(file, shorten).unwrap();
}

fn is_renewed(file: &Path) -> bool {
    let login = Config::load(file).unwrap().contexts.pop_first().unwrap().1;
    Certificate::read(&login.credentials.certificate).unwrap().renew_in() > SHORT_LIFE
}

#[test]
fn logins_gateways_and_agents_renew_their_certificates_when_due_and_keep_their_roles() {
    let mut cluster = squall!().cluster().start();
    let authority = authority_of(&cluster.managers[0].data);
    let [user, stormy] = [(); 2].map(|()| cluster.user_of("default"));
    cluster.ok(&["recover", "--data", "manager-0", "--admin"]);
    let recovered = cluster.with_config("manager-0/admin.yaml");
    let agents = cluster.agents[0].data.join("credentials.yaml");
    cluster.agents[0].stop();
    for file in [user.config(), stormy.config(), recovered.config(), &agents] {
        shorten(file, &authority);
    }
    let _gateway = Gateway::start(&stormy);
    cluster.agents[0].restart();

    wait_until("the agent to renew", || is_renewed(&agents));
    for login in [&user, &recovered] {
        wait_until("a command to renew", || {
            login.ok(&["list"]);
            is_renewed(login.config())
        });
    }
    wait_until("the gateway to renew", || is_renewed(stormy.config()));
    stormy.ok(&["list"]);
    run_a_job(&user, "renewed");
    recovered.ok(&["token", "list"]);
    assert_says(&user.fails(&["token", "list"]), &["permission denied"]);
}
