//! `nimbus`.

use anyhow::Result;
use clap::Args;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::manager::ListJobs;
use squall_storm::Translation;
use squall_storm::gateway::{Gateway, Submit};

use super::submit;
use crate::flags::Tenant;
use crate::manifest::ManifestFile;
use crate::output::note;
use crate::package::{self, Options};
use crate::process::{StopSignals, run_server};

#[derive(Args)]
#[command(after_help = "It listens on 127.0.0.1, acts with your login, and serves only your user.")]
pub struct Nimbus {
    /// The port of Nimbus's Thrift API
    #[arg(long, default_value_t = 6627)]
    port: u16,
    /// The port of Storm UI's REST API
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    ui_port: u16,
    #[command(flatten)]
    owner: Tenant,
}

impl Nimbus {
    pub fn execute(self, context: Option<&str>) -> Result<()> {
        let serve = crate::login::connected(context, async |client| self.serve(client).await);
        run_server("warn,squall_storm=info", serve)
    }

    async fn serve(self, client: &Client) -> Result<()> {
        let (mut stop, tenant) = (StopSignals::catch()?, self.owner.tenant);
        // A login that does not work should show here, and not at the first caller.
        client.call(ListJobs { tenant: tenant.clone() }).await?;
        let gateway = Gateway::bind(self.port, self.ui_port).await?;
        let [thrift, rest] = gateway.addresses()?;
        note(format_args!("Nimbus's API is at {thrift}\nStorm UI's API is at http://{rest}"));
        let (sender, owner) = (client.clone(), tenant.clone());
        let submit: Submit =
            Box::new(move |job| Box::pin(send(sender.clone(), owner.clone(), job)));
        tokio::select! {
            served = gateway.serve(client.clone(), tenant, submit) => served,
            () = stop.next() => Ok(()),
        }
    }
}

async fn send(client: Client, tenant: Option<TenantName>, job: Translation) -> Result<()> {
    let pack = move || {
        let options = Options::default();
        package::from_manifest(ManifestFile::translated(job, &options), &options)
    };
    submit::send(&client, tenant, tokio::task::spawn_blocking(pack).await??).await.map(drop)
}
