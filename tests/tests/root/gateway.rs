//! Who may use `squall nimbus`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use squall_tests::{Gateway, Running, squall};

const NOBODY: u32 = 65534;

/// What a process of that user hears back. Both ports answer this request, if only to refuse it.
fn answer(user: u32, address: &str) -> String {
    let script = format!(
        "exec 3<>/dev/tcp/{}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3",
        address.replace(':', "/")
    );
    let mut command = Command::new("bash");
    command.args(["-c", &script]).current_dir("/").uid(user);
    Running::start(command).wait().stdout
}

#[test]
fn the_gateway_answers_its_own_user_and_no_other() {
    let cluster = squall!().cluster().agents(0).start();
    let mut gateway = Gateway::start(&cluster);
    for (address, expected) in [(&gateway.thrift, "framed transport"), (&gateway.rest, "404")] {
        assert_eq!(answer(NOBODY, address), "");
        assert!(answer(0, address).contains(expected));
    }
    gateway.process.wait_for_text("refused a connection from user 65534");
}
