//! Other YAML files, read as manifests are and with the same kind of report.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use squall_protocol::units::format_size;

use super::problem::Problems;
use super::reader::{DOCUMENT, Item, Reader};
use super::yaml;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read_document<T>(path: &Path, read: impl FnOnce(Item) -> Option<T>) -> Result<T> {
    let name = path.display().to_string();
    let mut text = String::new();
    (File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{name} is over {}", format_size(MAX_FILE_BYTES));
    let text = text.trim_start_matches('\u{feff}');
    let reader = Reader::default();
    let tree = yaml::parse(text, &BTreeMap::new(), &mut reader.problems.borrow_mut());
    let read = tree.map(|tree| read(Item { key: DOCUMENT, ..reader.root(&tree) }));
    Ok(reader.conclude(read).map_err(|problems| Problems::new(&name, text, problems))?)
}
