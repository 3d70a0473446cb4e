//! Text that may be a secret.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use squall_protocol::Name;
use squall_protocol::container::EnvValue;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Text {
    Plain(String),
    Secret(Name),
}

impl Text {
    /// A secret has its value only inside the job's containers. Elsewhere its name stands in.
    pub fn reveal_os(&self) -> OsString {
        match self {
            Self::Plain(text) => text.into(),
            Self::Secret(name) => std::env::var_os(secret_variable(name))
                .unwrap_or_else(|| format!("<secret {name}>").into()),
        }
    }

    pub fn reveal(&self) -> String {
        self.reveal_os().to_string_lossy().into_owned()
    }
}

impl From<Text> for EnvValue {
    fn from(text: Text) -> Self {
        match text {
            Text::Plain(text) => Self::Text(text),
            Text::Secret(name) => Self::Secret(name),
        }
    }
}

/// The environment variable that carries a secret into a container. In hexadecimal, since a
/// name may hold characters that a variable's may not.
pub fn secret_variable(name: &Name) -> String {
    let digits: String = name.as_str().bytes().map(|byte| format!("{byte:02X}")).collect();
    format!("SQUALL_SECRET_{digits}")
}
