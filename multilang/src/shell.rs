use std::ffi::OsString;
use std::process::Command;
use std::sync::Arc;

use squall_topology::Result;

type Setup = dyn Fn(&mut Command) -> Result<()> + Send + Sync;

/// How to start a child. No shell is involved, despite Storm's name for it.
#[derive(Clone)]
pub struct Shell {
    program: OsString,
    args: Vec<OsString>,
    setup: Option<Arc<Setup>>,
}

impl Shell {
    pub fn new(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { program: program.into(), args, setup: None }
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
