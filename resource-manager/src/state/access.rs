//! Tokens, and the credentials that they buy.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::access::{Identity, Role, TokenInfo, TokenRole};
use squall_protocol::{
    CredentialId, ManagerId, Name, NodeId, Refusal, TenantName, TokenId, UnixMillis,
};

use super::recovery::Founders;
use super::{Change, Outcome, State, Step, after, next};

pub const FIRST_MANAGER: (CredentialId, ManagerId) = (CredentialId(1), ManagerId(1));
pub const FIRST_ADMIN: CredentialId = CredentialId(2);

/// Stands for the key of a holder that redeemed nothing.
const NO_KEY: [u8; 32] = [0; 32];
const MAX_TOKENS: usize = 10_000;
const MAX_USES: u32 = 100_000;
/// Keeps every expiry a date that can be printed.
const MAX_TTL: Duration = Duration::from_secs(100 * 365 * 86_400);
/// A spent token is listed, and its refusal explained, for this long.
const SPENT_TOKEN_KEPT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: Option<Name>,
    pub role: TokenRole,
    pub secret_hash: [u8; 32],
    uses: u32,
    used: u32,
    pub expires: UnixMillis,
    pub revoked: bool,
    /// The live credentials that it bought, by the hash of the key that first held each.
    holders: BTreeMap<[u8; 32], CredentialId>,
}

/// A member is trusted while its credential is in the state, and no longer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub role: Role,
    /// `None` for the first manager.
    pub token: Option<TokenId>,
    /// When its newest certificate expires.
    valid_until: UnixMillis,
}

pub fn revoked() -> Refusal {
    Refusal::Denied("these credentials have been revoked: ask an admin for a new token".to_owned())
}

pub fn removed() -> Refusal {
    let text = "this manager has been removed from the cluster: to have its host join again, \
                empty its data directory and use a new token";
    Refusal::Denied(text.to_owned())
}

impl Token {
    pub fn info(&self, id: TokenId) -> TokenInfo {
        let Self { uses, used, expires, revoked, .. } = *self;
        let (name, role) = (self.name.clone(), self.role.clone());
        TokenInfo { id, name, role, uses, used, expires, revoked }
    }

    /// Whether the holder of that key could redeem it at that time.
    pub fn check_redeemable(&self, key_hash: &[u8; 32], at: UnixMillis) -> Result<(), Refusal> {
        let problem = if self.revoked {
            "has been revoked"
        } else if at >= self.expires {
            "has expired"
        } else if self.used >= self.uses && !self.holders.contains_key(key_hash) {
            "has already been used"
        } else {
            return Ok(());
        };
        Err(Refusal::Denied(format!(
            "this token {problem}: ask an admin for another (`squall token create`)"
        )))
    }

    fn tenant(&self) -> Option<&TenantName> {
        match &self.role {
            TokenRole::User(tenant) | TokenRole::Viewer(tenant) => Some(tenant),
            TokenRole::Http { tenant, .. } => tenant.as_ref(),
            TokenRole::Manager | TokenRole::Agent | TokenRole::Admin => None,
        }
    }

    fn describe(&self, id: TokenId) -> String {
        let name = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let role = match self.role {
            TokenRole::Manager => "manager",
            TokenRole::Agent => "agent",
            TokenRole::Admin => "admin",
            TokenRole::User(_) => "user",
            TokenRole::Viewer(_) => "viewer",
            TokenRole::Http { .. } => "http",
        };
        format!("{role} token {id}{name}")
    }
}

impl State {
    /// The first admin has a token that is already spent, so that it can be revoked like any other.
    pub(super) fn admit_founders(&mut self, admin_name: &str) -> Founders {
        let manager = ManagerId(next(&mut self.last.manager));
        let [credential, admin] = [(); 2].map(|()| CredentialId(next(&mut self.last.credential)));
        let id = TokenId(next(&mut self.last.token));
        let token = Token {
            name: admin_name.parse().ok(),
            role: TokenRole::Admin,
            secret_hash: [0; 32],
            uses: 1,
            used: 1,
            expires: 0,
            revoked: false,
            holders: BTreeMap::from([(NO_KEY, admin)]),
        };
        self.tokens.insert(id, token);
        let founder = |role, token| Credential { role, token, valid_until: UnixMillis::MAX };
        self.credentials.insert(credential, founder(Role::Manager(manager), None));
        self.credentials.insert(admin, founder(Role::Admin, Some(id)));
        Founders { manager: (credential, manager), admin }
    }

    pub fn credential_of(&self, manager: ManagerId) -> Option<CredentialId> {
        let mut credentials = self.credentials.iter();
        credentials.find(|(_, it)| it.role == Role::Manager(manager)).map(|(id, _)| *id)
    }

    pub(super) fn remove_manager(&mut self, step: &mut Step, id: ManagerId) -> Result<(), Refusal> {
        let credential = self.credential_of(id).ok_or_else(|| {
            Refusal::NotFound(format!("there is no manager {id}: see `squall cluster status`"))
        })?;
        if let Some(token) = self.credentials[&credential].token {
            let token = self.tokens.get_mut(&token).expect("a token outlives its holders");
            token.holders.retain(|_, holder| *holder != credential);
        }
        self.audit.record(step, None, format!("removed manager {id}"));
        self.forget_credential(step, credential);
        Ok(())
    }

    /// A state that is behind has not heard of the newest credentials, and does not count them.
    pub fn has_revoked(&self, id: CredentialId) -> bool {
        id.0 <= self.last.credential && !self.credentials.contains_key(&id)
    }

    pub(super) fn create_token(
        &mut self,
        step: &mut Step,
        name: Option<Name>,
        role: TokenRole,
        uses: u32,
        ttl: Duration,
        secret_hash: [u8; 32],
    ) -> Outcome {
        if !(1..=MAX_USES).contains(&uses) {
            return Err(Refusal::Invalid(format!("a token has 1 to {MAX_USES} uses, not {uses}")));
        }
        if ttl.is_zero() || ttl > MAX_TTL {
            let text = "a token's time to live must be above zero, and at most 100 years";
            return Err(Refusal::Invalid(text.to_owned()));
        }
        if self.tokens.len() >= MAX_TOKENS {
            return Err(Refusal::Limit(format!(
                "the cluster has its limit of {MAX_TOKENS} tokens: revoke some, which are \
                 forgotten a day later, and prefer tokens with many uses"
            )));
        }
        let (expires, holders) = (after(step.at, ttl), BTreeMap::new());
        let token =
            Token { name, role, secret_hash, uses, used: 0, expires, revoked: false, holders };
        if let Some(tenant) = token.tenant() {
            self.tenant(tenant)?;
        }
        let id = TokenId(next(&mut self.last.token));
        self.audit.record(step, token.tenant(), format!("created {}", token.describe(id)));
        let is_bearer = matches!(token.role, TokenRole::Http { .. });
        self.tokens.insert(id, token);
        if is_bearer {
            self.add_holder(id, NO_KEY, expires);
        }
        Ok(id.0)
    }

    /// Whom an HTTP token stands for at that time.
    pub fn bearer(&self, id: TokenId, secret: &[u8], at: UnixMillis) -> Result<Identity, Refusal> {
        let refuse = |problem| {
            let text = format!("this token {problem}: see `squall token create --for http`");
            Err(Refusal::BadToken(text))
        };
        let Some(token) = self.token_with(id, secret) else {
            return refuse("is unknown here, or expired long ago");
        };
        match token.holders.get(&NO_KEY) {
            _ if !matches!(token.role, TokenRole::Http { .. }) => refuse("is not for HTTP"),
            _ if token.revoked => refuse("has been revoked"),
            Some(&credential) if at < token.expires => {
                let role = self.credentials[&credential].role.clone();
                Ok(Identity::Member { credential, role })
            }
            _ => refuse("has expired"),
        }
    }

    pub fn token_with(&self, id: TokenId, secret: &[u8]) -> Option<&Token> {
        // Comparing with a `blake3::Hash` takes constant time.
        self.tokens.get(&id).filter(|token| blake3::hash(secret) == token.secret_hash)
    }

    pub(super) fn redeem(
        &mut self,
        step: &mut Step,
        id: TokenId,
        key_hash: [u8; 32],
        valid_until: UnixMillis,
    ) -> Outcome {
        let token = self.tokens.get_mut(&id).ok_or_else(revoked)?;
        token.check_redeemable(&key_hash, step.at)?;
        if let Some(&credential) = token.holders.get(&key_hash) {
            self.renew(credential, valid_until)?;
            return Ok(credential.0);
        }
        token.used += 1;
        let credential = self.add_holder(id, key_hash, valid_until);
        step.by = Some(self.author(credential)?);
        let token = &self.tokens[&id];
        self.audit.record(step, token.tenant(), format!("redeemed {}", token.describe(id)));
        Ok(credential.0)
    }

    fn add_holder(&mut self, id: TokenId, key: [u8; 32], valid_until: UnixMillis) -> CredentialId {
        let token = self.tokens.get_mut(&id).expect("the caller found it");
        let role = match token.role.clone() {
            TokenRole::Manager => Role::Manager(ManagerId(next(&mut self.last.manager))),
            TokenRole::Agent => Role::Agent(NodeId(next(&mut self.last.node))),
            TokenRole::Admin => Role::Admin,
            TokenRole::User(tenant) => Role::User(tenant),
            TokenRole::Viewer(tenant) => Role::Viewer(tenant),
            TokenRole::Http { tenant, read_only: true } => {
                tenant.map_or(Role::Observer, Role::Viewer)
            }
            TokenRole::Http { tenant, read_only: false } => tenant.map_or(Role::Admin, Role::User),
        };
        let credential = CredentialId(next(&mut self.last.credential));
        token.holders.insert(key, credential);
        self.credentials.insert(credential, Credential { role, token: Some(id), valid_until });
        credential
    }

    pub(super) fn renew(&mut self, id: CredentialId, until: UnixMillis) -> Result<(), Refusal> {
        let credential = self.credentials.get_mut(&id).ok_or_else(revoked)?;
        credential.valid_until = credential.valid_until.max(until);
        Ok(())
    }

    pub(super) fn revoke_token(&mut self, step: &mut Step, id: TokenId) -> Result<(), Refusal> {
        let token = self.tokens.get(&id).ok_or_else(|| {
            Refusal::NotFound(format!("there is no token {id}: see `squall token list`"))
        })?;
        if step.by.as_ref().is_some_and(|by| self.credentials[&by.credential].token == Some(id)) {
            return Err(Refusal::Conflict(format!(
                "token {id} is the one you logged in with, and revoking it could lock everyone \
                 out: log in with another admin token first"
            )));
        }
        self.audit.record(step, token.tenant(), format!("revoked {}", token.describe(id)));
        self.revoke(step, id);
        Ok(())
    }

    pub(super) fn revoke_tokens_of(&mut self, step: &mut Step, tenant: &TenantName) {
        let theirs = self.tokens.iter().filter(|(_, token)| token.tenant() == Some(tenant));
        for id in theirs.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.revoke(step, id);
        }
    }

    fn revoke(&mut self, step: &mut Step, id: TokenId) {
        let token = self.tokens.get_mut(&id).expect("the caller found it");
        token.revoked = true;
        token.expires = token.expires.min(step.at);
        // A manager holds the CA's key: refusing its certificate would stop nothing but its votes.
        if token.role == TokenRole::Manager {
            return;
        }
        for credential in std::mem::take(&mut token.holders).into_values() {
            self.forget_credential(step, credential);
        }
    }

    /// Its token stays good for the others that it let in.
    pub(super) fn revoke_agent(&mut self, step: &mut Step, node: NodeId) {
        let found = self.credentials.iter().find(|(_, it)| it.role == Role::Agent(node));
        let Some((&id, credential)) = found else { return };
        if let Some(token) = credential.token.and_then(|token| self.tokens.get_mut(&token)) {
            token.holders.retain(|_, holder| *holder != id);
        }
        self.forget_credential(step, id);
    }

    fn forget_credential(&mut self, step: &mut Step, id: CredentialId) {
        if let Some(Credential { role: Role::Agent(node), .. }) = self.credentials.remove(&id) {
            self.lose_node(step, node, "lost its credentials");
        }
        step.changes.push(Change::Revoked(id));
    }

    pub(super) fn sweep_access(&mut self, step: &mut Step) {
        let mut expired = Vec::new();
        self.tokens.retain(|_, token| {
            // The first admin's token predates any clock. Every leader begins with a sweep.
            if token.expires == 0 {
                token.expires = step.at;
            }
            // Managers renew their own certificates, without a word to the others.
            if token.role != TokenRole::Manager {
                let lapsed = token
                    .holders
                    .extract_if(.., |_, holder| self.credentials[holder].valid_until < step.at);
                expired.extend(lapsed.map(|(_, holder)| holder));
            }
            !token.holders.is_empty() || step.at < after(token.expires, SPENT_TOKEN_KEPT)
        });
        for credential in expired {
            self.forget_credential(step, credential);
        }
    }
}
