//! Real processes under isolation, which needs root.

mod disks;
mod isolation;
mod managers;
mod tenants;
