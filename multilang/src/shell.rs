use std::ffi::OsString;
use std::io::Read;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Map, Value};
use squall_topology::Result;

type Setup = dyn Fn(&mut Command) -> Result<()> + Send + Sync;

/// How to start a child. No shell is involved, despite Storm's name for it.
#[derive(Clone)]
pub struct Shell {
    program: OsString,
    args: Vec<OsString>,
    setup: Option<Arc<Setup>>,
    pub(crate) config: Map<String, Value>,
}

impl Shell {
    pub fn new(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { program: program.into(), args, setup: None, config: Map::new() }
    }

    /// Sets a value of the child's `conf`, over the job's own.
    pub fn config(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config.insert(key.to_owned(), value.into());
        self
    }

    /// Runs before each start, to set the child's environment or directory.
    pub fn setup(self, setup: impl Fn(&mut Command) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { setup: Some(Arc::new(setup)), ..self }
    }

    pub(crate) fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        if let Some(setup) = &self.setup {
            setup(&mut command)?;
        }
        Ok(command)
    }
}

/// Opens the error of a command that did not start, with the likely cause: the system's own error
/// is the same for several.
pub fn cannot_run(program: &std::ffi::OsStr) -> String {
    let (name, contents) = (program.to_string_lossy(), std::fs::File::open(program));
    let mut start = Vec::new();
    let exists = contents.and_then(|file| file.take(256).read_to_end(&mut start)).is_ok();
    let first_line =
        String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next().unwrap_or(&[]));
    let hint = if exists && !name.contains('/') {
        format!(" (for the file in the job's folder, write ./{name})")
    } else if first_line.starts_with("#!") && first_line.ends_with('\r') {
        " (its #! line ends in a carriage return: save it with LF line endings)".to_owned()
    } else if let Some(interpreter) = first_line.strip_prefix("#!") {
        format!(" (a script for {:?})", interpreter.trim())
    } else if name == "streamparse_run" {
        " (install streamparse on the nodes, or list it in a requirements file and name that in \
         the setting `squall.python.requirements`)"
            .to_owned()
    } else if !exists && name.contains(' ') {
        " (give the program and each argument as an item of the list)".to_owned()
    } else {
        String::new()
    };
    format!("cannot run {program:?}{hint}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_streamparse_names_the_setting_that_installs_it() {
        let error = super::cannot_run("streamparse_run".as_ref());
        assert!(error.contains("`squall.python.requirements`"), "{error}");
    }
}
