//! The connectors, each on its real server. `.ci/run` installs those.

#[allow(dead_code)]
mod support;
