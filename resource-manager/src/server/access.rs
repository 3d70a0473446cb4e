//! Handing out tokens, certificates and secrets.

use std::time::Duration;

use squall_protocol::access::{Hidden, Identity, Issued, Role, Token, TokenRole};
use squall_protocol::manager::{CreateToken, Provision, Provisions, Purpose, Redeem, Renew};
use squall_protocol::{CredentialId, GrantId, JobId, Refusal, TokenId};
use squall_transport::Result;

use super::Exchange;
use super::authorize::{Caller, Who};
use crate::replica::now;
use crate::state::{Command, after, revoked};
use crate::{LONG_VALIDITY, MEMBER_VALIDITY};

const SECRET_BYTES: usize = 16;

fn check_purpose(role: &TokenRole, purpose: Purpose) -> Result<(), Refusal> {
    let (its_purpose, usage) = match role {
        TokenRole::Http { .. } => (None, "HTTP: send it as `Authorization: Bearer TOKEN`"),
        TokenRole::Manager => {
            (Some(Purpose::Manager), "a manager: use it with `squall manager --join`")
        }
        TokenRole::Agent => (Some(Purpose::Agent), "an agent: use it with `squall agent --join`"),
        _ => (Some(Purpose::Login), "a person: use it with `squall login`"),
    };
    if Some(purpose) == its_purpose {
        return Ok(());
    }
    Err(Refusal::Denied(format!(
        "this token is for {usage}, or make another with `squall token create --for ROLE`"
    )))
}

impl Exchange<'_> {
    pub(super) async fn create_token(&mut self, call: CreateToken) -> Result<()> {
        let authority = &self.server.authority;
        // A retry, even at another leader, must arrive at the secret whose hash was stored.
        let seed = [&authority.key().0[..], &self.request.0.to_le_bytes()].concat();
        let secret = blake3::derive_key("squall token secret 1", &seed)[..SECRET_BYTES].to_vec();
        let CreateToken { name, role, uses, ttl } = call;
        let secret_hash = blake3::hash(&secret).into();
        let id = self.commit(Command::CreateToken { name, role, uses, ttl, secret_hash }).await?;
        let managers = self.server.replica.read().managers();
        let token = Token {
            id: TokenId(id),
            secret: Hidden(secret),
            authority: authority.hash(),
            managers,
        };
        self.sender.reply::<CreateToken>(&token).await
    }

    pub(super) async fn redeem(&mut self, call: Redeem) -> Result<()> {
        let Redeem { token, secret, public_key, purpose } = call;
        let key_hash = blake3::hash(&public_key).into();
        // A leader that has been replaced would call a new token unknown.
        self.server.confirm_leadership().await?;
        // Strangers must not be able to make the cluster write, so all is checked first.
        {
            let core = self.server.replica.read();
            let found = core.state.token_with(token, &secret.0).ok_or_else(|| {
                let text = "this token is unknown here, or expired long ago: ask an admin for \
                            another (`squall token create`)";
                Refusal::Denied(text.to_owned())
            })?;
            found.check_redeemable(&key_hash, now().unix)?;
            check_purpose(&found.role, purpose)?;
        }
        // A key that cannot be certified must not use the token up.
        let nobody =
            Identity::Container { tenant: Default::default(), job: JobId(0), grant: GrantId(0) };
        self.server.authority.issue(&public_key, &nobody, Duration::ZERO)?;
        let valid_until = after(now().unix, MEMBER_VALIDITY);
        let id = self.server.commit(Command::Redeem { token, key_hash, valid_until }).await?;
        let credential = CredentialId(id);
        let role = (self.server.replica.read().state.credentials.get(&credential))
            .map(|credential| credential.role.clone());
        let issued = self.issue(credential, role.ok_or_else(revoked)?, &public_key)?;
        self.sender.reply::<Redeem>(&issued).await
    }

    pub(super) async fn renew(&mut self, Renew { public_key }: Renew) -> Result<()> {
        // The role is the certificate's: a recovered admin has a manager's credential.
        let Caller { who: Who::Member(role), credential: Some(credential) } = self.caller.clone()
        else {
            unreachable!("a member's call")
        };
        let valid_until = after(now().unix, MEMBER_VALIDITY);
        self.server.commit(Command::Renew { credential, valid_until }).await?;
        let issued = self.issue(credential, role, &public_key)?;
        self.sender.reply::<Renew>(&issued).await
    }

    fn issue(&self, credential: CredentialId, role: Role, public_key: &[u8]) -> Result<Issued> {
        let managers = self.server.replica.read().managers();
        let authority = &self.server.authority;
        let identity = Identity::Member { credential, role };
        let certificate = authority.issue(public_key, &identity, MEMBER_VALIDITY)?;
        Ok(Issued { authority: authority.certificate().to_vec(), certificate, managers })
    }

    pub(super) async fn provision(
        &mut self,
        Provision { grant, public_key }: Provision,
    ) -> Result<()> {
        let (identity, secrets) = {
            let state = &self.server.replica.read().state;
            let ended = || Refusal::Denied("the grant has ended".to_owned());
            let id = state.grants.get(&grant).ok_or_else(ended)?.job;
            let job = &state.jobs[&id];
            let values = &state.tenants[&job.tenant].secrets;
            let declared = job.spec.secrets.iter();
            let secrets =
                declared.filter_map(|name| Some((name.clone(), values.get(name)?.clone())));
            (Identity::Container { tenant: job.tenant.clone(), job: id, grant }, secrets.collect())
        };
        let certify = |key: Vec<u8>| self.server.authority.issue(&key, &identity, LONG_VALIDITY);
        let certificate = public_key.map(certify).transpose()?;
        self.sender.reply::<Provision>(&Provisions { certificate, secrets }).await
    }
}
