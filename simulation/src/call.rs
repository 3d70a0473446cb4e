//! A call to the leader, tried again under one request id until it is answered.

use squall_protocol::RequestId;
use squall_resource_manager::state::Command;

use crate::Surroundings;
use crate::message::{Input, Message};
use crate::net::{Link, Pid};

pub struct Call {
    pid: Pid,
    link: Link,
    pub request: Message,
}

impl Call {
    pub fn new(pid: Pid, request: Message, around: &mut Surroundings) -> Self {
        Self { pid, link: around.dial_leader(pid, request.clone()), request }
    }

    pub fn write(pid: Pid, command: Command, around: &mut Surroundings) -> Self {
        let id = RequestId(around.net.dice.roll(0..u64::MAX).into());
        Self::new(pid, Message::Write(id, command), around)
    }

    /// The answer, if this input is it.
    pub fn answer(&mut self, input: &Input, around: &mut Surroundings) -> Option<Message> {
        match input {
            Input::Closed(link) if *link == self.link => {
                self.link = around.dial_leader(self.pid, self.request.clone());
                None
            }
            Input::Message(link, answer) if *link == self.link => {
                if let (Message::Write(id, _), Message::Written(answer)) =
                    (&self.request, &**answer)
                {
                    around.judge.write_acknowledged(*id, *answer);
                }
                around.net.close(self.pid, self.link);
                Some((**answer).clone())
            }
            _ => None,
        }
    }
}
