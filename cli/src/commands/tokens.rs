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
    /// A bearer token for the HTTP API
    Http,
}

#[derive(Args)]
pub struct Create {
    /// The role that it buys
    #[arg(long = "for", value_enum, value_name = "ROLE")]
    holder: Holder,
    /// The tenant of a user, a viewer or an HTTP token
    #[arg(long, value_name = "T", required_if_eq_any = [("holder", "user"), ("holder", "viewer")])]
    tenant: Option<TenantName>,
    /// An HTTP token for every tenant, which is an admin's unless it is read-only
    #[arg(long, conflicts_with = "tenant")]
    all_tenants: bool,
    /// An HTTP token that can only look, as a viewer can
    #[arg(long)]
    read_only: bool,
    /// A name, for `token list` and the audit log
    #[arg(long)]
    name: Option<Name>,
    /// How many times it can be redeemed
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// For how long it can be used [default: 1h, or 30d for HTTP]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, hide_default_value = true)]
    #[arg(default_value = "1h", default_value_if("holder", "http", "30d"))]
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
        let Self { holder, tenant, all_tenants, read_only, name, uses, ttl } = self;
        let role = match (holder, tenant) {
            (Holder::Http, None) if !all_tenants => {
                bail!("say what the token reaches: add --tenant T, or --all-tenants")
            }
            (Holder::Http, _) if uses > 1 => {
                bail!("an HTTP token is good for any number of requests: leave out --uses")
            }
            (Holder::Http, tenant) => TokenRole::Http { tenant, read_only },
            _ if all_tenants || read_only => {
                bail!(
                    "--all-tenants and --read-only go with --for http: for a person, use --for admin or --for viewer"
                )
            }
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
                match it.role {
                    TokenRole::Http { .. } => "-".into(),
                    _ => format!("{}/{}", it.used, it.uses),
                },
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
        TokenRole::Http { tenant, read_only: false } => ("http", tenant.as_ref()),
        TokenRole::Http { tenant, read_only: true } => ("http-read-only", tenant.as_ref()),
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
