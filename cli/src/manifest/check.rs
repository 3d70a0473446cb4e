//! `squall check`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use squall_protocol::job::Description;

use super::ManifestFile;
use super::problem::Problems;
use crate::package::{Options, Source};

/// Validates a job without a cluster, and prints the result.
pub fn check(job: &Path, options: &Options, json: bool) -> Result<ExitCode> {
    let source = Source::find(job, options)?;
    let is_translated = matches!(source, Source::Storm(_));
    let described = match source {
        Source::Rust(job) => job.describe(options).map(|(_, description)| description),
        Source::Storm(job) => job.open(options).and_then(|file| Ok(file.read()?.describe())),
        Source::Manifest(path) => {
            ManifestFile::open(&path, options).and_then(|file| Ok(file.read()?.describe()))
        }
    };
    let mut out = io::stdout().lock();
    match described {
        Ok(Description { name, .. }) => {
            let name = options.name.as_ref().unwrap_or(&name);
            if json {
                writeln!(out, "{:#}", json!({"valid": true, "name": name, "problems": []}))?;
            } else {
                writeln!(out, "{name} is valid")?;
            }
            Ok(ExitCode::SUCCESS)
        }
        Err(error) if json => {
            let (file, list) = if is_translated {
                (job.display().to_string(), json!([{"message": format!("{error:#}")}]))
            } else {
                let Problems { file, list, .. } = error.downcast()?;
                (file, json!(list))
            };
            writeln!(out, "{:#}", json!({"valid": false, "file": file, "problems": list}))?;
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
    }
}
