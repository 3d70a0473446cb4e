//! `token`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use squall_client::Client;
use squall_protocol::access::{TokenInfo, TokenRole};
use squall_protocol::manager::{CreateToken, ListTokens, RevokeToken};
use squall_protocol::units::parse_duration;
use squall_protocol::{Name, TenantName, TokenId};
use squall_transport::encode_token;

use crate::output::{self, or_dash, time};

#[derive(Subcommand)]
pub enum Command {
    /// Make a token, and print it alone
    Create(Create),
    /// List the tokens, without their secrets
    List,
    /// Revoke a token, and every login and agent that it let in
    Revoke {
        /// Its id or name, as `token list` shows them
        id: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Holder {
    Manager,
    Agent,
    Admin,
    User,
    Viewer,
}

#[derive(Args)]
pub struct Create {
    /// The role that it buys
    #[arg(long = "for", value_enum, value_name = "ROLE")]
    holder: Holder,
    /// The tenant of a user or viewer
    #[arg(long, value_name = "T", required_if_eq_any = [("holder", "user"), ("holder", "viewer")])]
    tenant: Option<TenantName>,
    /// A name, for `token list` and the audit log
    #[arg(long)]
    name: Option<Name>,
    /// How many times it can be redeemed
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// For how long it can be redeemed
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    ttl: Duration,
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::Create(create) => create.execute(client, json).await,
            Self::List => list(&client.call(ListTokens).await?, json),
            Self::Revoke { id } => {
                let token = match id.parse() {
                    Ok(number) => TokenId(number),
                    Err(_) => named(client, &id).await?,
                };
                Ok(client.call(RevokeToken { token }).await?)
            }
        }
    }
}

impl Create {
    async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let Self { holder, tenant, name, uses, ttl } = self;
        let role = match (holder, tenant) {
            (Holder::Manager, None) => TokenRole::Manager,
            (Holder::Agent, None) => TokenRole::Agent,
            (Holder::Admin, None) => TokenRole::Admin,
            (Holder::User, Some(tenant)) => TokenRole::User(tenant),
            (Holder::Viewer, Some(tenant)) => TokenRole::Viewer(tenant),
            _ => bail!("only a user or viewer is confined to a tenant: leave out --tenant"),
        };
        let token = client.call(CreateToken { name, role, uses, ttl }).await?;
        if json {
            return output::json(&json!({"id": token.id, "token": encode_token(&token)}));
        }
        output::line(encode_token(&token))
    }
}

async fn named(client: &Client, name: &str) -> Result<TokenId> {
    let mut tokens = client.call(ListTokens).await?;
    tokens.retain(|it| !it.revoked && it.name.as_ref().is_some_and(|own| own.as_str() == name));
    match &tokens[..] {
        [token] => Ok(token.id),
        [] => bail!("no token has that id or name: see `squall token list`"),
        _ => bail!("several tokens have that name: give an id from `squall token list`"),
    }
}

fn list(tokens: &[TokenInfo], json: bool) -> Result<()> {
    output::list(
        json,
        tokens,
        |it| {
            let (role, tenant) = role(it);
            json!({
                "id": it.id, "name": it.name, "role": role, "tenant": tenant, "state": state(it),
                "uses": it.uses, "used": it.used, "expires": time(it.expires),
            })
        },
        ["ID", "NAME", "ROLE", "TENANT", "STATE", "USED", "EXPIRES"],
        |it| {
            let (role, tenant) = role(it);
            [
                it.id.to_string(),
                or_dash(it.name.as_ref()),
                role.into(),
                or_dash(tenant),
                state(it).into(),
                format!("{}/{}", it.used, it.uses),
                time(it.expires),
            ]
        },
    )
}

fn role(token: &TokenInfo) -> (&'static str, Option<&TenantName>) {
    match &token.role {
        TokenRole::Manager => ("manager", None),
        TokenRole::Agent => ("agent", None),
        TokenRole::Admin => ("admin", None),
        TokenRole::User(tenant) => ("user", Some(tenant)),
        TokenRole::Viewer(tenant) => ("viewer", Some(tenant)),
    }
}

fn state(token: &TokenInfo) -> &'static str {
    match token {
        TokenInfo { revoked: true, .. } => "revoked",
        _ if token.used >= token.uses => "used",
        _ if token.expires <= output::now() => "expired",
        _ => "valid",
    }
}
