//! The built-in component `memcached`.

use squall_connectors::memcached::Memcached;

use super::{Builtin, remote, stores};
use crate::manifest::component::Role;

pub const BUILTINS: &[Builtin] = &[Builtin {
    name: "memcached",
    role: Role::Bolt,
    about: "Keeps an aggregate for each key in Memcached, and adds each checkpoint to it once",
    emits: "nothing",
    settings: &stores::state_settings(("url", "Such as memcached://host:11211. Required")),
    add: |with, slot| stores::state(with, slot, remote::server(with, Memcached, Memcached::check)),
}];
