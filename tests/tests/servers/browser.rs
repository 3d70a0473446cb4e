//! Chromium, driven by its DevTools protocol over a pair of sockets.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use squall_tests::{Running, wait_for};
use tempfile::TempDir;

/// It resolves no name, so it reaches nothing but loopback. It speaks on descriptors 3 and 4.
const START: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --no-proxy-server \
    --disable-background-networking --disable-crash-reporter --log-level=3 --window-size=1400,1000 \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir="$HOME" \
    --remote-debugging-pipe 3<&0 4>&0 </dev/null"#;

pub struct Browser {
    socket: BufReader<UnixStream>,
    last_id: u64,
    session: Value,
    /// Exceptions, dialogs, failed loads and breaches of the content security policy.
    pub complaints: Vec<String>,
    process: Running,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let ((ours, theirs), home) = (UnixStream::pair().unwrap(), TempDir::new().unwrap());
        ours.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", START]).stdin(OwnedFd::from(theirs));
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        let (socket, process) = (BufReader::new(ours), Running::start(command));
        let (last_id, session, complaints) = Default::default();
        let mut browser = Self { socket, last_id, session, complaints, process, _home: home };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        for domain in ["Runtime", "Log", "Page"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.socket.get_mut(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.socket.read_until(0, &mut bytes).unwrap();
            let bytes = bytes.strip_suffix(&[0]).expect("Chromium has ended");
            let mut message: Value = serde_json::from_slice(bytes).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            let kinds =
                ["Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"];
            let is_advice = message["params"]["entry"]["level"] == "verbose";
            if kinds.iter().any(|kind| message["method"] == *kind) && !is_advice {
                self.complaints.push(message["params"].to_string());
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    /// `null` if it throws, as when an element is yet to appear.
    pub fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, script: &str) {
        wait_for(script, || (self.evaluate(script) == true).then_some(()));
    }

    /// Until an element that matches `selector` holds `text`.
    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!("{} !== undefined", holding(selector, text)));
    }

    /// Goes to that control, and presses Enter.
    #[track_caller]
    pub fn choose(&mut self, selector: &str, text: &str) {
        let control = holding(selector, text);
        self.wait_until(&format!("{control}.focus(), document.activeElement === {control}"));
        self.press("Enter");
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn prefer(&mut self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.call("Emulation.setEmulatedMedia", json!({"features": features}));
    }
}

fn holding(selector: &str, text: &str) -> String {
    format!(
        "[...document.querySelectorAll({selector:?})].find(it => it.textContent.includes({text:?}))"
    )
}

impl Drop for Browser {
    fn drop(&mut self) {
        kill_process_group(Pid::from_raw(self.process.pid() as i32).unwrap(), Signal::KILL).ok();
        if std::thread::panicking() {
            eprintln!("--- the browser's complaints ---\n{}", self.complaints.join("\n"));
        }
    }
}
