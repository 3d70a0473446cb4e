//! The connectors, each on its real server. `.ci/run` installs those.

mod gate;
mod kafka;
mod rabbitmq;
mod s3;
mod shared;
#[allow(dead_code)]
mod support;
