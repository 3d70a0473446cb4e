//! The program that runs a manifest in its containers.
