pub mod certificates;
pub mod cluster;
pub mod network;
pub mod process;
pub mod server;
pub mod stores;
pub mod user;
pub mod wait;
