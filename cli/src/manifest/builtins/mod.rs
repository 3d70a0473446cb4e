//! The components that `use` names, and `squall components`.

mod brokers;
mod decoding;
mod drpc;
mod file;
mod generate;
mod http;
mod memcached;
mod postgres;
mod records;
mod redis;
mod remote;
mod steps;
mod stores;
mod windows;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

use super::component::{Role, Slot};
use super::reader::Section;

/// Every built-in component, a family to a file. A spout and a bolt may share a name.
pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    let families = [
        // In the order that `squall components` shows them.
        file::BUILTINS,
        http::BUILTINS,
        generate::BUILTINS,
        redis::BUILTINS,
        postgres::BUILTINS,
        memcached::BUILTINS,
        steps::BUILTINS,
        windows::BUILTINS,
        drpc::BUILTINS,
        brokers::BUILTINS,
    ];
    families.into_iter().flatten()
}

/// A key of `with`, and what it means.
type Setting = (&'static str, &'static str);

pub struct Builtin {
    pub name: &'static str,
    pub role: Role,
    about: &'static str,
    emits: &'static str,
    pub settings: &'static [Setting],
    /// Leaves the slot empty if a setting is wrong.
    pub add: fn(&Section, &mut Slot) -> Option<()>,
}

/// Prints the built-in components and their settings.
pub fn components(json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    if json {
        let describe = |Builtin { name, role, about, emits, settings, .. }: &Builtin| {
            let settings: BTreeMap<_, _> = settings.iter().copied().collect();
            json!({"name": name, "kind": role.name(), "about": about, "emits": emits, "settings": settings})
        };
        return Ok(writeln!(out, "{:#}", json!(builtins().map(describe).collect::<Vec<_>>()))?);
    }
    for Builtin { name, role, about, emits, settings, .. } in builtins() {
        writeln!(out, "{name} ({}): {about}\n  Emits {emits}", role.name())?;
        for (key, meaning) in *settings {
            writeln!(out, "    {key:<15} {meaning}")?;
        }
        writeln!(out)?;
    }
    Ok(writeln!(out, "Name one with `use: NAME`, and give its settings in `with: {{...}}`.")?)
}
