//! Runs one job: asks for containers, places tasks and supervises them.
