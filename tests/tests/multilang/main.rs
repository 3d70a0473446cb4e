//! Unmodified Python, Node and Ruby components, on real processes.
