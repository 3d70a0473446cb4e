//! `ui`.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;

use anyhow::{Context, Result};
use clap::Args;
use squall_client::Client;
use squall_console::Console;
use squall_protocol::manager::WhoAmI;
use tokio::process::Command;

use crate::process::StopSignals;
use crate::{http, output};

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(Args)]
#[command(after_help = "It serves the dashboard on this host's loopback, until Ctrl-C.")]
pub struct Ui {
    /// The port to serve it on [default: any free one]
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl Ui {
    pub async fn execute(self, client: &Client) -> Result<()> {
        client.call(WhoAmI).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .with_context(|| format!("cannot listen on port {}: choose another", self.port))?;
        let (console, key) = Console::personal(listener, client.clone(), http::readers()?)?;
        let link = format!("{}/#token={key}", console.url());
        let mut stop = StopSignals::catch()?;
        output::line(&link)?;
        output::note("That link logs in as you, until Ctrl-C.");
        // Other users can read a command's arguments, so the browser gets the link from a file.
        let mut page = tempfile::Builder::new().prefix("squall-ui-").suffix(".html").tempfile()?;
        write!(page, r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}">"#)?;
        if !self.no_browser {
            let browser = std::env::var_os("BROWSER").unwrap_or(OPENER.into());
            let mut open = Command::new(&browser);
            open.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
            if let Err(error) = open.spawn() {
                output::note(format_args!("Open it yourself: cannot run {browser:?}: {error}"));
            }
        }
        stop.next().await;
        Ok(())
    }
}
