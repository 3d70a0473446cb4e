pub mod cluster;
pub mod network;
pub mod process;
pub mod user;
pub mod wait;
