//! Who a peer is, and how it came to be trusted.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Address, CredentialId, GrantId, JobId, ManagerId, Name, NodeId, TenantName, TokenId, UnixMillis,
};

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Member {
        credential: CredentialId,
        role: Role,
    },
    /// Good while the grant is.
    Container {
        tenant: TenantName,
        job: JobId,
        grant: GrantId,
    },
}

/// A user or viewer of a tenant is one of the tenants beneath it too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Manager(ManagerId),
    Agent(NodeId),
    Admin,
    User(TenantName),
    Viewer(TenantName),
    /// A viewer of every tenant.
    Observer,
}

/// The role that a token buys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenRole {
    Manager,
    Agent,
    Admin,
    User(TenantName),
    Viewer(TenantName),
    /// Buys nothing: it is shown with each HTTP request. With no tenant, it reaches them all.
    Http {
        tenant: Option<TenantName>,
        read_only: bool,
    },
}

/// Bytes that `Debug` never shows.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hidden(pub Vec<u8>);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// All that a newcomer needs in order to find, trust and join a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub secret: Hidden,
    /// The BLAKE3 hash of the CA's certificate.
    pub authority: [u8; 32],
    pub managers: Vec<Address>,
}

/// What a process needs in order to take part in mutual TLS. All in DER.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Hidden,
}

/// A certificate for the caller's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub managers: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenInfo {
    pub id: TokenId,
    pub name: Option<Name>,
    pub role: TokenRole,
    pub uses: u32,
    pub used: u32,
    pub expires: UnixMillis,
    pub revoked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: UnixMillis,
    pub who: String,
    pub tenant: Option<TenantName>,
    pub action: String,
}
