//! The connectors, each on its real server. `.ci/run` installs those.

mod gate;
mod kafka;
mod memcached;
mod postgres;
mod rabbitmq;
mod redis;
mod s3;
mod shared;
mod stores;
mod support;
