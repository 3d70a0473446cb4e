//! The virtualenv of `python.requirements`, made once for a tenant on a node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use squall_protocol::container::CACHE_VARIABLE;

const PYTHON: &str = "python3";
/// Written last, so that an install that was cut short is done again.
const READY_FILE: &str = "squall-ready";
const SHOWN_ERROR_LINES: usize = 8;

/// Installs the requirements unless they are cached, and makes `command` use them.
pub fn activate(requirements: &Path, command: &mut Command) -> Result<()> {
    let cache =
        env::var_os(CACHE_VARIABLE).with_context(|| format!("{CACHE_VARIABLE} is not set"))?;
    let home = virtualenv(Path::new(&cache), requirements)?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(home.join("bin")).chain(env::split_paths(&path)))?;
    command.env("PATH", path).env("VIRTUAL_ENV", home);
    Ok(())
}

/// Finds or makes, in `cache`, the virtualenv that meets the requirements.
pub fn virtualenv(cache: &Path, requirements: &Path) -> Result<PathBuf> {
    let shelf = cache.join("python-v1");
    fs::create_dir_all(&shelf).with_context(|| format!("cannot create {shelf:?}"))?;
    let home = shelf.join(key(requirements)?);

    let lock = File::create(home.with_extension("lock"))?;
    lock.lock()?;
    if !home.join(READY_FILE).exists() {
        install(requirements, &home).inspect_err(|_| drop(fs::remove_dir_all(&home)))?;
    }
    Ok(home)
}

fn install(requirements: &Path, home: &Path) -> Result<()> {
    eprintln!("installing {} into a new virtualenv", requirements.display());
    run(Command::new(PYTHON).args(["-m", "venv", "--clear"]).arg(home))
        .context("cannot make a virtualenv: this node needs Python's venv module")?;
    let mut pip = Command::new(home.join("bin/python"));
    pip.args(["-m", "pip", "install", "--no-input", "--no-cache-dir"]);
    pip.args(["--disable-pip-version-check", "--requirement"]).arg(requirements);
    run(&mut pip).with_context(|| format!("pip could not install {requirements:?}"))?;
    Ok(fs::write(home.join(READY_FILE), "")?)
}

/// Names one interpreter with one set of requirements.
fn key(requirements: &Path) -> Result<String> {
    let identify = ["-ISc", "import sys; print(sys.executable, sys.version)"];
    let interpreter = run(Command::new(PYTHON).args(identify))
        .context("python.requirements needs python3 on this node's PATH")?;
    let mut hasher = blake3::Hasher::new();
    hasher.update(&interpreter);
    for file in inputs(requirements)? {
        let contents = blake3::Hasher::new().update_reader(File::open(&file)?)?.finalize();
        hasher.update(contents.as_bytes());
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

/// The requirements, the files that they include, and the local wheels and packages they name.
fn inputs(requirements: &Path) -> Result<BTreeSet<PathBuf>> {
    let (mut found, mut lists) = (BTreeSet::new(), vec![requirements.to_owned()]);
    while let Some(list) = lists.pop() {
        let unreadable = || format!("cannot read {list:?}");
        if !found.insert(list.canonicalize().with_context(unreadable)?) {
            continue;
        }
        let text = fs::read(&list).with_context(unreadable)?;
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            match line.split([' ', '\t', '=']).filter(|w| !w.is_empty()).collect::<Vec<_>>()[..] {
                ["-r" | "--requirement" | "-c" | "--constraint", file, ..]
                    if !file.contains("://") =>
                {
                    lists.push(list.with_file_name(file));
                }
                [path, ..] if path.contains(['.', '/']) && Path::new(path).exists() => {
                    let entries = WalkBuilder::new(path).standard_filters(false).build().flatten();
                    let files = entries.filter(|entry| entry.path().is_file());
                    found.extend(files.map(ignore::DirEntry::into_path));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

/// Returns the command's output, or the end of its complaint.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() {
        &output.stdout
    } else {
        &output.stderr
    });
    let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let complaint = lines[lines.len().saturating_sub(SHOWN_ERROR_LINES)..].join("\n");
    ensure!(output.status.success(), "{complaint} ({})", output.status);
    Ok(output.stdout)
}
