//! The connectors, each on its real server. `.ci/run` installs those.

mod s3;
#[allow(dead_code)]
mod support;
