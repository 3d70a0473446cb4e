//! Names that are safe in a path, a log line and a certificate. Decoding validates them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 63;
const MAX_TENANT_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid name: {rule}")]
pub struct InvalidName {
    name: String,
    rule: String,
}

/// The name of a job, node, secret, token or volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// A path in the tree of tenants, such as `ads/reports`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TenantName(String);

fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.chars().all(allowed) {
        return Ok(());
    }
    Err(format!(
        "use up to {MAX_NAME_BYTES} ASCII letters, digits, '-', '_' and '.', \
         starting with a letter or digit"
    ))
}

fn check_tenant(path: &str) -> Result<(), String> {
    if path.split('/').count() > MAX_TENANT_DEPTH {
        return Err(format!("tenants nest at most {MAX_TENANT_DEPTH} deep"));
    }
    path.split('/').try_for_each(check_name)
}

macro_rules! validated {
    ($name:ident, $check:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                match $check(&name) {
                    Ok(()) => Ok(Self(name)),
                    Err(rule) => Err(InvalidName { name, rule }),
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
validated!(Name, check_name);
validated!(TenantName, check_tenant);

impl TenantName {
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.to_owned()))
    }

    /// Whether `other` is this tenant or lies beneath it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// The tenant that exists from the start.
impl Default for TenantName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_escape_a_directory() {
        for bad in ["", "..", "a/b", ".hidden", "-flag", "a b", "a\n", &"x".repeat(64)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        for bad in ["a//b", "/a", "a/", "a/../b"] {
            assert!(bad.parse::<TenantName>().is_err(), "{bad:?}");
        }
        let encoded = postcard::to_stdvec("../x").unwrap();
        assert!(postcard::from_bytes::<Name>(&encoded).is_err());
    }

    #[test]
    fn a_tenant_contains_its_children_and_not_its_namesakes() {
        let tenant = |name: &str| name.parse::<TenantName>().unwrap();
        assert!(tenant("ads").contains(&tenant("ads/reports")));
        assert!(!tenant("ads").contains(&tenant("adsense")));
        assert_eq!(tenant("ads/reports").parent(), Some(tenant("ads")));
    }
}
