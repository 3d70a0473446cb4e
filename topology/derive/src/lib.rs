//! The derive macro for typed tuples.
