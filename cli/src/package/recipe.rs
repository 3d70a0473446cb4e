//! Packs a job that came over HTTP, in a process of its own, which the console starts.

use std::io;

use anyhow::{Result, bail, ensure};
use squall_console::packing::{Packed, Recipe};
use squall_protocol::VERSION;

use super::{Options, assemble, hosted, rust_master};
use crate::manifest::Definition;

pub const COMMAND: &str = "__pack";
const LABEL: &str = "manifest";

pub fn main() -> Result<()> {
    let recipe: Recipe = serde_json::from_reader(io::stdin().lock())?;
    let Recipe { name, priority, vars, args, files, .. } = recipe;
    let options =
        Options { name, priority, vars: Vec::from_iter(vars), args, ..Options::default() };
    let files = files.map(|hash| hash.parse()).transpose()?;
    let package = match (recipe.manifest, recipe.program, recipe.description) {
        (Some(text), None, None) => {
            ensure!(options.args.is_empty(), "a manifest takes `vars`, and no `args`");
            let definition = Definition::new(text.as_bytes(), LABEL, &options)?;
            hosted(&definition.read(LABEL, None)?, &definition, files, &options)?
        }
        (None, Some(program), Some(description)) => {
            ensure!(options.vars.is_empty(), "a program takes `args`, and no `vars`");
            ensure!(
                description.version == VERSION,
                "the program speaks version {} of Squall's protocol, and this cluster speaks \
                 {VERSION}: build both from one release",
                description.version
            );
            assemble(description, rust_master(&options), program.parse()?, files, &options)
        }
        _ => bail!("give either `manifest`, or `program` and `description`"),
    };
    let blobs = package.blobs.iter().map(|blob| (blob.hash, blob.file.clone())).collect();
    let packed =
        Packed { name: package.name, spec: package.spec, platform: package.platform, blobs };
    Ok(serde_json::to_writer(io::stdout().lock(), &packed)?)
}
