//! Fetches a Java peer with Maven, and compiles our jobs for it. Both are kept until they change.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Peer;
use crate::Bench;
use crate::control::{prepare_host, run};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

pub struct Installation {
    name: String,
    pub libraries: PathBuf,
    pub jar: PathBuf,
    pub settings: PathBuf,
}

/// Comes before every workload, some of which have no network.
pub fn install(bench: &Bench) -> Result<()> {
    for peer in [Peer::Storm, Peer::Flink, Peer::Yarn].into_iter().filter(|&it| bench.wants(it)) {
        prepare_host()?;
        let needs = || format!("cannot install {peer:?}, which needs Maven 3.10 and JDK 25");
        Installation::of(bench, peer)?.update().with_context(needs)?;
    }
    if bench.wants(Peer::Flink) && !bench.binary("../kafka")?.exists() {
        run(&mut Command::new(Path::new(SOURCES).join("../../tests/kafka/install")))?;
    }
    Ok(())
}

impl Installation {
    pub fn of(bench: &Bench, peer: Peer) -> Result<Self> {
        let name = format!("{peer:?}").to_lowercase();
        let folder = bench.cache()?.join(&name);
        let (libraries, jar) = (folder.join("lib"), folder.join("jobs/jobs.jar"));
        Ok(Self { settings: Path::new(SOURCES).join(&name).join("conf"), name, libraries, jar })
    }

    pub fn class_path(&self) -> String {
        format!("{}:{}/*:{}", self.jar.display(), self.libraries.display(), self.settings.display())
    }

    fn update(&self) -> Result<()> {
        let pom = Path::new(SOURCES).join("pom.xml");
        unless_made_from(&self.libraries, std::slice::from_ref(&pom), || {
            eprintln!("installing {}", self.name);
            let mut maven = Command::new("mvn");
            maven.args(["--batch-mode", "--quiet", "-P", &self.name, "--file"]).arg(&pom);
            maven.args(["dependency:copy-dependencies", "-DincludeScope=runtime"]);
            maven.arg(format!("-DoutputDirectory={}", self.libraries.display()));
            // It says on stdout what went wrong.
            run(maven.stdout(std::io::stderr()))
        })?;
        let sources = [java_files("common")?, java_files(&self.name)?].concat();
        let jobs = self.jar.parent().context("the jar is in a folder")?;
        unless_made_from(jobs, &[&sources[..], &[pom]].concat(), || {
            let classes = jobs.join("classes");
            let mut javac = Command::new("javac");
            javac
                .args(["--release", "25", "-proc:none", "-cp", &self.class_path(), "-d"])
                .arg(&classes);
            run(javac.args(&sources))?;
            run(Command::new("jar").arg("cf").arg(&self.jar).arg("-C").arg(&classes).arg("."))
        })
    }
}

fn java_files(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(SOURCES).join(folder))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == "java"));
    files.sort();
    Ok(files)
}

fn unless_made_from(
    folder: &Path,
    inputs: &[PathBuf],
    make: impl FnOnce() -> Result<String>,
) -> Result<()> {
    let contents = inputs.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    let stamp = folder.join(blake3::hash(&contents.concat()).to_hex().as_str());
    if !stamp.exists() {
        fs::remove_dir_all(folder).ok();
        fs::create_dir_all(folder)?;
        make()?;
        fs::write(stamp, "")?;
    }
    Ok(())
}
