//! A topology in Storm's terms, whichever format it came in.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub type Config = Map<String, Value>;

#[derive(Debug, Default)]
pub struct Topology {
    /// Without one, the job needs `--name`.
    pub name: Option<String>,
    pub config: Config,
    pub spouts: BTreeMap<String, Component>,
    pub bolts: BTreeMap<String, Component>,
}

#[derive(Debug)]
pub struct Component {
    pub code: Code,
    /// The fields of each stream.
    pub streams: BTreeMap<String, Vec<String>>,
    pub executors: u32,
    /// Over the topology's.
    pub config: Config,
    /// By the component and the stream that they come from.
    pub inputs: BTreeMap<(String, String), Grouping>,
}

#[derive(Debug)]
pub enum Code {
    Shell(Vec<String>),
    /// A serialized object does not give its class.
    Java(Option<String>),
}

#[derive(Debug)]
pub enum Grouping {
    Fields(Vec<String>),
    /// By its name in a manifest.
    Keyless(&'static str),
    Java(Option<String>),
}

impl Grouping {
    /// Storm writes a global grouping as one by no fields.
    pub fn by(fields: Vec<String>) -> Self {
        if fields.is_empty() { Self::Keyless("global") } else { Self::Fields(fields) }
    }
}
