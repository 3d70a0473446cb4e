//! A bar on the terminal while files are uploaded.

use std::io::{self, IsTerminal, Write};

use squall_client::Client;
use squall_protocol::units::format_size;
use tokio::sync::watch;

const WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

/// Runs `work`, and shows how far its uploads are if stderr is a terminal.
pub async fn uploading<T>(client: &Client, work: impl AsyncFnOnce(&Client) -> T) -> T {
    if !io::stderr().is_terminal() {
        return work(client).await;
    }
    let (sender, mut uploads) = watch::channel(Default::default());
    let client = client.clone().with_progress(sender);
    let mut work = std::pin::pin!(work(&client));
    loop {
        tokio::select! {
            biased;
            Ok(()) = uploads.changed() => {
                let add = |sum: (u64, u64), blob: &(u64, u64)| (sum.0 + blob.0, sum.1 + blob.1);
                let (done, total) = uploads.borrow_and_update().values().fold((0, 0), add);
                draw(&if done < total { bar(done, total) } else { String::new() });
            }
            outcome = &mut work => {
                draw("");
                return outcome;
            }
        }
    }
}

fn draw(line: &str) {
    io::stderr().write_all([CLEAR_LINE, line].concat().as_bytes()).ok();
}

fn bar(done: u64, total: u64) -> String {
    let filled = "=".repeat((done * WIDTH / total) as usize);
    let (width, done, total) = (WIDTH as usize, format_size(done), format_size(total));
    format!("Uploading [{filled:width$}] {done} of {total}")
}
