//! What a child says. No I/O.

use anyhow::{Context, bail};
use squall_topology::{DEFAULT_STREAM, Emit, Result, TaskId, Value};

#[derive(Debug, PartialEq)]
pub enum Message {
    /// The answer to the handshake.
    Pid,
    Emit(Emission),
    Ack(Value),
    Fail(Value),
    Sync,
    Log {
        level: &'static str,
        text: String,
    },
    Error(String),
    Metric {
        name: String,
        value: Value,
    },
    Unknown(String),
}

#[derive(Debug, PartialEq)]
pub struct Emission {
    pub values: Vec<Value>,
    pub stream: Option<String>,
    pub direct: Option<TaskId>,
    /// Whether the child waits to hear which tasks got the tuple.
    pub needs_tasks: bool,
    /// A spout's.
    pub id: Option<Value>,
    /// A bolt's.
    pub anchors: Vec<Value>,
}

impl Emission {
    /// Returns the answer that the child waits for, if it does.
    pub fn send(&self, emit: Emit) -> Option<String> {
        let mut tasks = Vec::new();
        let emit = emit.stream(self.stream.as_deref().unwrap_or(DEFAULT_STREAM));
        match self.direct {
            Some(task) => emit.direct(task).emit(&self.values),
            None if self.needs_tasks => emit.noting_tasks(&mut tasks).emit(&self.values),
            None => emit.emit(&self.values),
        }
        self.needs_tasks.then(|| format!("{tasks:?}"))
    }
}

/// Gives the frame's message, and whatever the child printed before it by mistake.
pub fn decode(frame: &[u8]) -> Result<(Message, Option<&[u8]>)> {
    let json = |bytes| -> Result<_> { Ok(Value::from_json(str::from_utf8(bytes)?)?) };
    let (value, stray) = match json(frame) {
        Ok(value) => (Ok(value), None),
        Err(error) => match memchr::memrchr(b'\n', frame) {
            Some(last) => (json(&frame[last..]).map_err(|_| error), Some(&frame[..last])),
            None => (Err(error), None),
        },
    };
    let message = value.and_then(interpret);
    Ok((message.with_context(|| format!("it wrote {} on stdout", excerpt(frame)))?, stray))
}

/// The start of a child's output, fit to show.
pub fn excerpt(output: &[u8]) -> String {
    let output = output.trim_ascii_start();
    let start = String::from_utf8_lossy(&output[..output.len().min(200)]);
    format!("`{}`", start.lines().next().unwrap_or_default().replace(char::is_control, " "))
}

struct Members(Vec<(String, Value)>);

impl Members {
    /// Null counts as absent.
    fn take(&mut self, key: &str) -> Option<Value> {
        let (_, value) = self.0.iter_mut().find(|(name, _)| name == key)?;
        Some(std::mem::replace(value, Value::Null)).filter(|value| *value != Value::Null)
    }

    fn text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|value| match value {
            Value::Text(text) => text,
            other => other.to_string(),
        })
    }
}

fn interpret(value: Value) -> Result<Message> {
    let Value::Map(members) = value else { bail!("a message is a JSON object") };
    let mut members = Members(members);
    let Some(command) = members.text("command") else {
        return members.take("pid").map(|_| Message::Pid).context("a message needs a `command`");
    };
    Ok(match command.as_str() {
        "emit" => Message::Emit(emission(members)?),
        "ack" => Message::Ack(members.take("id").context("`ack` needs an `id`")?),
        "fail" => Message::Fail(members.take("id").context("`fail` needs an `id`")?),
        "sync" => Message::Sync,
        "log" => {
            let level = match members.take("level") {
                Some(Value::Int(0)) => "trace",
                Some(Value::Int(1)) => "debug",
                Some(Value::Int(3)) => "warn",
                Some(Value::Int(4)) => "error",
                _ => "info",
            };
            Message::Log { level, text: members.text("msg").unwrap_or_default() }
        }
        "error" => Message::Error(members.text("msg").unwrap_or_default()),
        "metrics" => Message::Metric {
            name: members.text("name").context("`metrics` needs a `name`")?,
            value: members.take("params").unwrap_or(Value::Int(1)),
        },
        _ => Message::Unknown(command),
    })
}

fn emission(mut members: Members) -> Result<Emission> {
    let Some(Value::List(values)) = members.take("tuple") else {
        bail!("`emit` needs a list as its `tuple`");
    };
    let direct = match members.take("task") {
        None | Some(Value::Int(0)) => None,
        Some(Value::Int(task)) => Some(task.try_into().context("`task` is no task's id")?),
        Some(_) => bail!("`task` must be a number"),
    };
    let anchors = match members.take("anchors") {
        Some(Value::List(anchors)) => anchors,
        one => one.into_iter().collect(),
    };
    let needs_tasks = direct.is_none() && members.take("need_task_ids") != Some(Value::Bool(false));
    let (stream, id) = (members.text("stream"), members.take("id"));
    Ok(Emission { values, stream, direct, needs_tasks, id, anchors })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emitted(members: &str) -> Emission {
        match decode(format!("{{\"command\":\"emit\",\n\"tuple\":[]{members}}}").as_bytes()) {
            Ok((Message::Emit(emission), None)) => emission,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn task_ids_are_owed_unless_declined_or_direct() {
        assert!(emitted("").needs_tasks && emitted(r#","task":0"#).needs_tasks);
        assert!(!emitted(r#","need_task_ids":false"#).needs_tasks);
        assert!(!emitted(r#","task":3,"need_task_ids":true"#).needs_tasks);
    }

    #[test]
    fn one_anchor_needs_no_list_and_zero_is_an_id() {
        assert_eq!(emitted(r#","anchors":"7""#).anchors, ["7".into()]);
        assert_eq!(emitted(r#","id":0"#).id, Some(0.into()));
        assert_eq!(emitted(r#","id":null"#).id, None);
    }

    #[test]
    fn a_stray_line_is_set_apart_or_shown_as_the_cause() {
        let decoded = decode(b"{'debug': 1}\n\xff\n{\"command\":\"sync\"}").unwrap();
        assert_eq!(decoded, (Message::Sync, Some(&b"{'debug': 1}\n\xff"[..])));
        let error = decode(b"loading...{\"command\":\"sync\"}").unwrap_err();
        assert!(error.to_string().contains("loading..."));
    }
}
