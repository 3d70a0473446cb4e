//! The connectors, each on its real server; the dashboard in Chromium; the metrics in Prometheus.
//! `.ci/run` installs those.

mod browser;
mod dashboard;
mod gate;
mod kafka;
mod memcached;
mod postgres;
mod prometheus;
mod rabbitmq;
mod redis;
mod s3;
mod shared;
mod stores;
mod support;
