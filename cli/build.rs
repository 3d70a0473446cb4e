//! Lists the source of the `squall` crate and of those it needs, for `squall new` to carry.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("..").canonicalize()?;
    let workspace = fs::read_to_string(root.join("Cargo.toml"))?;
    let mut folders = BTreeSet::new();
    add_crate("squall", &root, &workspace, &mut folders)?;

    let mut files = Vec::from(["LICENSE-APACHE", "LICENSE-MIT"].map(|name| root.join(name)));
    for path in folders.iter().flat_map(|folder| [folder.join("Cargo.toml"), folder.join("src")]) {
        println!("cargo::rerun-if-changed={}", path.display());
        add_files(path, &mut files)?;
    }
    files.sort();
    let mut list = String::new();
    for file in &files {
        let name = file.strip_prefix(&root).expect("it was found there");
        writeln!(list, "({name:?}, include_str!({file:?})),").expect("a string takes any text");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("sdk.rs"), format!("&[{list}]"))
}

/// Adds the crate's folder, and those of the workspace's crates that it depends on.
fn add_crate(
    name: &str,
    root: &Path,
    workspace: &str,
    folders: &mut BTreeSet<PathBuf>,
) -> io::Result<()> {
    let declared = format!("{name} = {{ path = \"");
    let path = workspace.lines().find_map(|line| line.strip_prefix(&declared)?.split('"').next());
    let Some(folder) = path.map(|path| root.join(path)).filter(|it| !folders.contains(it)) else {
        return Ok(());
    };
    let manifest = fs::read_to_string(folder.join("Cargo.toml"))?;
    folders.insert(folder);
    let mut keys = manifest.lines().filter_map(|line| line.split(['.', ' ']).next());
    keys.try_for_each(|key| add_crate(key, root, workspace, folders))
}

fn add_files(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| add_files(entry?.path(), files));
    }
    if path.extension().is_some_and(|it| it == "rs" || it == "toml") {
        files.push(path);
    }
    Ok(())
}
