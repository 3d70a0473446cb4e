//! Real processes under isolation, which needs root.

mod isolation;
mod managers;
mod tenants;
