//! The HTTP API of real managers.

mod drpc;
mod figures;
mod jobs;
mod serving;
mod state;
mod tenants;
mod tokens;
