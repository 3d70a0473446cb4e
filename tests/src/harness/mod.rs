pub mod cluster;
pub mod process;
pub mod user;
pub mod wait;
