//! The settings that connectors to servers share.

use std::time::Duration;

use anyhow::Result;
use squall_connectors::remote::{Endpoint, Limits, Login, Pem, Tls};

use super::Setting;
use crate::manifest::common::duration;
use crate::manifest::reader::{Item, Section};
use crate::manifest::text::Text;

pub const USER: Setting = ("user", "Whom to log in as");
pub const PASSWORD: Setting = ("password", "As {secret: NAME}");
pub const TLS: Setting = ("tls", "true, or {ca, cert, key}: each a PEM file, or a secret with PEM");
pub const BATCH: Setting = ("batch", "The most tuples to send at once. Default: 4096");
pub const LINGER: Setting = ("linger", "How long a batch waits to fill. Default: it does not");

/// The inner `None` is a setting that is not given.
pub fn optional_text(with: &Section, key: &str) -> Option<Option<String>> {
    with.get(key).map_or(Some(None), |item| Some(Some(item.text()?.reveal())))
}

pub fn secret(item: Item) -> Option<String> {
    Some(item.private_text("its value", |_| true)?.reveal())
}

pub fn pem(item: Item) -> Option<Pem> {
    Some(Pem(item.private_text("a private key", |text| text.contains("PRIVATE KEY-"))?.reveal()))
}

/// As `user:password@host`, or as a parameter.
fn has_password(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let login = rest.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
    let mut names =
        url.rsplit('=').skip(1).filter_map(|it| it.trim().rsplit(['?', '&', ' ']).next());
    login.is_some_and(|(_, password)| !password.is_empty())
        || names.any(|name| ["password", "pass"].contains(&name))
}

pub fn login(with: &Section) -> Option<Login> {
    let user = optional_text(with, "user");
    let password = with.get("password").map_or(Some(None), |item| secret(item).map(Some));
    let tls = with.get("tls").map_or(Some(None), tls);
    Some(Login { user: user?, password: password?, tls: tls? })
}

fn tls(item: Item) -> Option<Option<Tls>> {
    if !item.any().is_object() {
        return Some(item.flag()?.then(Tls::default));
    }
    let section = item.section(&["ca", "cert", "key"])?;
    let [ca, cert, key] = ["ca", "cert", "key"]
        .map(|key| section.get(key).map_or(Some(None), |it| pem(it).map(Some)));
    let identity = match (cert?, key?) {
        (Some(cert), Some(key)) => Some((cert, key)),
        (None, None) => None,
        _ => return item.refuse("give both `cert` and `key`, or neither"),
    };
    Some(Some(Tls { ca: ca?, identity }))
}

/// The server in `url`, with its login. A secret URL can be checked only once the job runs.
pub fn server<S>(
    with: &Section,
    make: fn(Endpoint) -> S,
    check: fn(&S) -> Result<()>,
) -> Option<S> {
    let login = login(with);
    let item = with.require("url")?;
    let url = item.private_text("the password in it", has_password)?;
    let endpoint = Endpoint { login: login?, ..Endpoint::new(url.reveal()) };
    if let Text::Secret(name) = url {
        let alias = Some(format!("the address in secret `{name}`"));
        return Some(make(Endpoint { alias, ..endpoint }));
    }
    let server = make(endpoint);
    check(&server).map_or_else(|error| item.refuse(error), |()| Some(server))
}

pub fn limits(with: &Section) -> Option<Limits> {
    let usual = Limits::default();
    let tuples = with.get("batch").map_or(Some(usual.tuples), |item| item.integer(1..=1_000_000));
    let linger = with.get("linger").map_or(Some(Duration::ZERO), duration);
    Some(Limits { tuples: tuples?, linger: linger?, ..usual })
}
