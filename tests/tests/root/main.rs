//! Real processes under isolation, which needs root.

mod disks;
mod gateway;
mod isolation;
mod managers;
mod tenants;
