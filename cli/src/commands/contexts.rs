//! `login` and `context`.

use std::io;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use squall_client::config::{Config, Login};
use squall_protocol::access::{Identity, Role};
use squall_transport::Certificate;

use crate::{login, output};

#[derive(Args)]
#[command(after_help = "The context is named by --context, or else ROLE@ADDRESS.")]
pub struct LogIn {
    /// What `squall token create` printed, or `-` to read it from stdin
    token: String,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the saved logins
    List,
    /// Make a login the current one
    Use { name: String },
}

impl LogIn {
    pub async fn execute(mut self, context: Option<&str>) -> Result<()> {
        if self.token == "-" {
            self.token.clear();
            io::stdin().read_line(&mut self.token).context("cannot read the token from stdin")?;
        }
        let path = login::config_path()?;
        // A file that cannot be used must not cost the token.
        Config::update(&path, |_| ())?;
        let login = login::with_token(&self.token).await?;
        let role = role(&login);
        let address = login.managers.iter().min().context("the cluster named no manager")?;
        let name = context.map_or_else(|| format!("{role}@{address}"), str::to_owned);
        Config::update(&path, |config| config.log_in(&name, login))?;
        output::note(format_args!("Logged in as {role}. The current context is {name}."));
        Ok(())
    }
}

impl Command {
    pub fn execute(self, json: bool) -> Result<()> {
        let path = login::config_path()?;
        let config = Config::load(&path)?;
        match self {
            Self::List => list(&config, json),
            Self::Use { name } => {
                login::find(&config, &path, Some(&name))?;
                Ok(Config::update(&path, |config| config.current = Some(name))?)
            }
        }
    }
}

fn list(config: &Config, json: bool) -> Result<()> {
    let is_current = |name: &String| config.current.as_ref() == Some(name);
    output::list(
        json,
        &Vec::from_iter(&config.contexts),
        |&(name, login)| {
            json!({
                "name": name, "current": is_current(name),
                "role": role(login), "managers": login.managers,
            })
        },
        ["CURRENT", "NAME", "ROLE", "MANAGERS"],
        |&(name, login)| {
            let mark = if is_current(name) { "*" } else { "" };
            [mark.into(), name.clone(), role(login), login.managers.join(",")]
        },
    )
}

fn role(login: &Login) -> String {
    match Certificate::read(&login.credentials.certificate).map(|read| read.identity) {
        Ok(Identity::Member { role: Role::Admin, .. }) => "admin".into(),
        Ok(Identity::Member { role: Role::User(tenant), .. }) => format!("user:{tenant}"),
        Ok(Identity::Member { role: Role::Viewer(tenant), .. }) => format!("viewer:{tenant}"),
        _ => "unknown".into(),
    }
}
