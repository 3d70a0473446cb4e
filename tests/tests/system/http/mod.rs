//! The HTTP API of real managers.

mod drpc;
mod serving;
mod tokens;
