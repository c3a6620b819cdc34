//! Runs a command in a pod, as `kubectl exec` does.

use std::time::Instant;

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::{
    Cluster, Trouble,
    transport::{Call, Failure},
};
use crate::model::{Command, End, Json, Mask, Ran};

/// Each message begins with the number of its channel. This one tells how the command has ended.
const STATUS: u8 = 3;
const MOST_BYTES: usize = 1 << 20;

impl Cluster {
    pub async fn exec(&self, command: &Command) -> Result<Ran, Trouble> {
        if !self.runs_commands {
            let output = "the page runs no command in a pod".to_owned();
            return Ok(Ran {
                end: End::NotRun,
                output,
            });
        }
        if let Some(ran) = self.answers.standing(command, Instant::now()) {
            return Ok(ran);
        }
        let mut output = Vec::new();
        // In a box, its state does not swell that of every decision.
        let session = Box::pin(self.attend(command, &mut output));
        let end = tokio::time::timeout(command.limit(), session).await;
        let end = end.unwrap_or(Ok(End::Overdue))?;
        let mask = Mask::new(self.secrets.values().flatten());
        let output = mask.hide(String::from_utf8_lossy(&output).trim());
        let ran = Ran { end, output };
        self.answers.note(command, &ran, Instant::now());
        Ok(ran)
    }

    async fn attend(&self, command: &Command, output: &mut Vec<u8>) -> Result<End, Trouble> {
        let path = self.discovery.path(&self.transport, &command.pod).await??;
        let words = ["sh", "-c", &command.text].map(|word| ("command", word));
        let options = [
            ("container", &*command.container),
            ("stdout", "true"),
            ("stderr", "true"),
        ];
        let query = words.into_iter().chain(options);
        let call = Call {
            subresource: Some("exec"),
            query: query.map(|(key, value)| (key, value.to_owned())).collect(),
            // The API server passes this version on to the kubelet as it is.
            websocket: Some("v4.channel.k8s.io"),
            fences: self.fences.clone(),
            // The kubelet is shown this too, and answers 406 to JSON.
            ..Call::read("*/*")
        };
        let stream = match self.transport.upgrade(&path, &call).await {
            Ok(stream) => TokioIo::new(stream),
            Err(Failure::Trouble(trouble)) => return Err(trouble),
            Err(Failure::Refusal(refusal, _)) => {
                output.extend(refusal.message.bytes());
                return Ok(End::NotRun);
            }
        };
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Client, None).await;
        let mut status = Vec::new();
        while let Some(Ok(message)) = socket.next().await {
            let Message::Binary(bytes) = message else {
                continue;
            };
            match bytes.split_first() {
                Some((&STATUS, rest)) => status.extend(rest),
                Some((_, rest)) => output.extend(rest),
                None => {}
            }
            if let Ok(status) = serde_json::from_slice(&status) {
                return Ok(end(&status, output));
            }
            if output.len() + status.len() > MOST_BYTES {
                output.clear();
                return Ok(End::Endless);
            }
        }
        output.extend(b"\nthe connection ended before the command did");
        Ok(End::NotRun)
    }
}

fn end(status: &Value, output: &mut Vec<u8>) -> End {
    let mut causes = status["details"]["causes"].items().iter();
    let exit = causes.find(|cause| cause["reason"] == "ExitCode");
    match exit.and_then(|cause| cause["message"].text().parse().ok()) {
        Some(code) => End::Exit(code),
        None if status["status"] == "Success" => End::Exit(0),
        None => {
            output.extend(format!("\n{}", status["message"].text()).bytes());
            End::NotRun
        }
    }
}
