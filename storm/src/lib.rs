//! Storm's files and interfaces, translated into jobs and client calls.
