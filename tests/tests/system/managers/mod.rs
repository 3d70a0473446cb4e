//! Operating the managers: changing them, losing them, backing them up and recovering.

mod certificates;
mod disks;
mod failover;
mod recovery;
mod seats;
mod support;
