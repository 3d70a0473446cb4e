//! The built-in component `http`.

use std::net::SocketAddr;

use squall_connectors::http::HttpSpout;
use squall_connectors::remote::Pem;
use squall_protocol::units::parse_size;

use super::Builtin;
use super::records::{self, ENCODING, FIELDS, FORMAT, HEADER, NUMBERS, SEPARATOR, SKIP_LINES};
use super::remote::{pem, secret};
use crate::manifest::common::duration;
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section};

pub const BUILTINS: &[Builtin] = &[Builtin {
    name: "http",
    role: Role::Spout,
    about: "Takes records by POST, and answers once they are acked",
    emits: "line, or the fields in `fields`",
    settings: &[
        ("listen", "A port on loopback, or IP:PORT. Each further task takes the next. Required"),
        ("token", "What clients send as their bearer token, as {secret: NAME}. Required"),
        ("tls", "{cert, key}: each a PEM file, or a secret with PEM"),
        ("plaintext", "true to listen beyond loopback without TLS. Default: false"),
        FORMAT,
        FIELDS,
        NUMBERS,
        SEPARATOR,
        HEADER,
        SKIP_LINES,
        ENCODING,
        ("max_body", "A larger body gets 413. Default: 1MiB"),
        ("max_requests", "With this many unanswered, a task gives 429. Default: 1024"),
        ("timeout", "A request that is not through by then gets 504. Default: 1m"),
    ],
    add: spout,
}];

fn spout(with: &Section, slot: &mut Slot) -> Option<()> {
    let listen = with.require("listen").and_then(address);
    let token = with.require("token").and_then(secret);
    let tls = with.get("tls").map(identity);
    let plaintext = with.flag("plaintext", false);
    let (format, encoding) = (records::format(with), records::encoding(with));
    let max_body = with.get("max_body").and_then(|item| item.parse(parse_size));
    let max_requests = with.get("max_requests").and_then(|item| item.integer(1..=1 << 20));
    let timeout = with.get("timeout").and_then(duration);

    let mut spout = HttpSpout::new(listen?, token?).format(format?).on_failure(slot.on_failure);
    if let Some(tls) = tls {
        let [cert, key] = tls?;
        spout = spout.tls(cert, key);
    }
    if plaintext? {
        spout = spout.plaintext();
    }
    let spout = encoding?.into_iter().fold(spout, HttpSpout::encoding);
    let spout = max_body.into_iter().fold(spout, |spout, bytes| spout.max_body(bytes as usize));
    let spout = max_requests.into_iter().fold(spout, HttpSpout::max_requests);
    let spout = timeout.into_iter().fold(spout, HttpSpout::timeout);
    slot.spout(move || spout.clone());
    Some(())
}

fn address(item: Item) -> Option<SocketAddr> {
    let text = item.word()?.trim();
    let on_loopback = text.parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let address = on_loopback.ok().or_else(|| text.parse().ok());
    address.or_else(|| item.expected("a port, or an IP address and a port such as 0.0.0.0:8443"))
}

fn identity(item: Item) -> Option<[Pem; 2]> {
    let section = item.section(&["cert", "key"])?;
    let [cert, key] = ["cert", "key"].map(|key| pem(section.require(key)?));
    Some([cert?, key?])
}
