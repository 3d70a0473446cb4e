//! Storm's files and interfaces, translated into jobs and client calls.
//!
//! A [Flux file](flux), a [streamparse project](streamparse) and a topology sent to the
//! [gateway] each become a [`Translation`]: an ordinary manifest and its folder, for the caller to
//! check, pack and submit like any other.

pub mod flux;
pub mod gateway;
mod java;
mod manifest;
mod settings;
pub mod streamparse;
mod topology;
mod wire;

use std::path::PathBuf;

use tempfile::TempDir;

#[derive(Debug)]
pub struct Translation {
    pub manifest: String,
    /// The job's folder, which exists for as long as this value does.
    pub folder: PathBuf,
    /// What was left out or has no effect, for the user to read.
    pub notes: Vec<String>,
    _scratch: Option<TempDir>,
}

/// Where a job will run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Among the caller's files, with the caller's environment and no limits.
    InPlace,
    Cluster,
}

#[cfg(test)]
mod testing {
    use std::fs;

    use serde_json::Value;
    use tempfile::TempDir;

    pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    impl crate::Translation {
        pub(crate) fn json(&self) -> Value {
            serde_json::from_str(&self.manifest).unwrap()
        }
    }
}
