//! `new` and `sdk`, which write a project from what this binary carries.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use squall_protocol::Name;

use crate::manifest;
use crate::output::note;

/// The crates' files, by their paths in the workspace.
const SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
const WORKSPACE: &str = include_str!("../../../Cargo.toml");
/// Cargo keeps the versions in it that a project needs, and drops the rest.
const LOCK: &str = include_str!("../../../Cargo.lock");
const SDK_FOLDER: &str = "vendor/squall";
/// Cargo would mistake a package of such a name for Squall's own, or for a folder of its own.
const RESERVED: [&str; 5] = ["squall", "build", "deps", "examples", "incremental"];

type Files = Vec<(PathBuf, String)>;

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    /// A Cargo project
    Rust,
    /// A manifest, with a bolt in Python
    Python,
}

#[derive(Args)]
pub struct New {
    /// The folder to make, which also names the job
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

impl New {
    pub fn execute(self) -> Result<()> {
        let Self { folder, lang } = self;
        let name = std::path::absolute(&folder)?.file_name().unwrap_or_default().to_owned();
        let name: Name = name.to_string_lossy().parse()?;
        let (files, main) = match lang {
            Language::Rust => (rust(name.as_str())?, "src/main.rs"),
            Language::Python => (python(name.as_str()), "job.yaml"),
        };
        write(&folder, files)?;
        let (main, folder) = (folder.join(main), folder.display());
        note(format_args!("The job is in {}. Try it: squall run {folder}", main.display()));
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "A project then depends on it with: squall = { path = \"DIR/sdk\" }")]
pub struct Sdk {
    /// The folder to make
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Sdk {
    pub fn execute(self) -> Result<()> {
        write(&self.folder, sdk())
    }
}

fn rust(name: &str) -> Result<Files> {
    ensure!(
        name.starts_with(char::is_alphabetic) && !name.contains('.') && !RESERVED.contains(&name),
        "Cargo cannot use the name {name}: start with a letter, use no `.`, and avoid {}",
        RESERVED.join(", ")
    );
    let manifest = include_str!("../../templates/rust/Cargo.toml.in").replace("@NAME@", name);
    let mut files = owned([
        ("Cargo.toml", &*manifest),
        ("Cargo.lock", LOCK),
        (".gitignore", "/target\n"),
        ("src/main.rs", include_str!("../../templates/rust/src/main.rs")),
    ]);
    files.extend(sdk().into_iter().map(|(path, text)| (Path::new(SDK_FOLDER).join(path), text)));
    Ok(files)
}

fn python(name: &str) -> Files {
    owned([
        ("job.yaml", &*include_str!("../../templates/python/job.yaml").replace("@NAME@", name)),
        ("job.schema.json", &*format!("{:#}\n", manifest::schema())),
        ("input.txt", include_str!("../../templates/python/input.txt")),
        ("split.py", include_str!("../../templates/python/split.py")),
        ("bolt.py", include_str!("../../templates/python/bolt.py")),
    ])
}

fn sdk() -> Files {
    // The tables that the crates inherit from, without the list of members.
    let tables = WORKSPACE.split("\n\n[").skip(1).filter(|it| it.starts_with("workspace."));
    let root = tables.fold("[workspace]".to_owned(), |root, table| root + "\n\n[" + table) + "\n";
    owned(SDK.iter().copied().chain([("Cargo.toml", &*root)]))
}

fn owned<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Files {
    files.into_iter().map(|(path, text)| (path.into(), text.to_owned())).collect()
}

fn write(folder: &Path, files: Files) -> Result<()> {
    let is_free =
        !folder.exists() || fs::read_dir(folder).is_ok_and(|mut inside| inside.next().is_none());
    ensure!(is_free, "{folder:?} is there already: choose another name, or remove it");
    for (path, text) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}
