//! Jobs described in YAML.
