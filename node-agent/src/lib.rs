//! Fetches, isolates, launches and watches a host's containers.
