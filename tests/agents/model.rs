//! A mock model that makes a fixed list of tool calls, one in each turn, and then ends.
//!
//! It streams Anthropic's Messages API to Claude Code, OpenAI's Responses API to Codex, and Google's API to Gemini CLI.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use serde_json::{Value, json};

use super::web::{self, Request, Response};

const EVENT_STREAM: &str = "text/event-stream";
/// What the model says when it has no more calls to make.
pub(super) const LAST_WORDS: &str = "All is done, quince.";

#[derive(Clone)]
pub(crate) struct ToolCall {
    pub tool: &'static str,
    pub input: Value,
}

/// What the agent sent in its last turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conversation {
    /// The names of the tools that it offered to the model.
    pub tools: Vec<String>,
    /// The result of each call, as JSON.
    pub results: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Model {
    pub address: SocketAddr,
    calls: Arc<[ToolCall]>,
    conversation: Arc<Mutex<Conversation>>,
}

impl Model {
    /// Listens on the loopback of this thread's network namespace.
    pub(crate) fn start(calls: &[ToolCall]) -> Self {
        Self::serve(TcpListener::bind("127.0.0.1:0").unwrap(), None, calls)
    }

    pub(super) fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, calls: &[ToolCall]) -> Self {
        let model = Self { address: listener.local_addr().unwrap(), calls: calls.into(), conversation: Arc::default() };
        let serving = model.clone();
        web::serve(listener, tls, move |request| serving.answer(&request));
        model
    }

    pub(crate) fn conversation(&self) -> Conversation {
        self.conversation.lock().unwrap().clone()
    }

    fn answer(&self, request: &Request) -> Response {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let events = match request.path.split('?').next() {
            Some("/v1/messages") => {
                let blocks = items(&body["messages"]).flat_map(|message| items(&message["content"]));
                let results = blocks.filter(|block| block["type"] == "tool_result").map(|block| &block["content"]);
                message_events(&body["model"], self.next_call(&body, results))
            }
            Some("/v1/responses") => {
                let results = items(&body["input"]).filter(|item| item["type"] == "function_call_output");
                response_events(self.next_call(&body, results.map(|item| &item["output"])))
            }
            Some(path) if path.ends_with(":streamGenerateContent") => {
                let parts = items(&body["contents"]).flat_map(|content| items(&content["parts"]));
                let call = self.next_call(&body, parts.filter_map(|part| part.get("functionResponse")));
                return Response::Ok { content_type: EVENT_STREAM, body: format!("data: {}\n\n", candidate(call)) };
            }
            _ => Vec::new(),
        };
        let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        Response::Ok { content_type: EVENT_STREAM, body: events.iter().map(frame).collect() }
    }

    /// The call that follows these results, and its number. A request without tools is a side task, such as a summary.
    fn next_call<'a>(&self, body: &Value, results: impl Iterator<Item = &'a Value>) -> Option<(usize, &ToolCall)> {
        let name = |tool: &Value| tool["name"].as_str().or(tool["type"].as_str()).map(String::from);
        let offered = items(&body["tools"]).flat_map(|tool| items(&tool["functionDeclarations"]).chain([tool]));
        let tools: Vec<String> = offered.filter_map(name).collect();
        if tools.is_empty() {
            return None;
        }
        let results: Vec<String> = results.map(Value::to_string).collect();
        let number = results.len();
        *self.conversation.lock().unwrap() = Conversation { tools, results };
        Some((number, self.calls.get(number)?))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn message_events(model: &Value, call: Option<(usize, &ToolCall)>) -> Vec<Value> {
    let (id, block, delta, stop_reason) = match call {
        Some((number, call)) => (
            format!("msg_{number}"),
            json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": call.tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": call.input.to_string()}),
            "tool_use",
        ),
        None => (
            "msg_last".into(),
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": LAST_WORDS}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message =
        json!({"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn response_events(call: Option<(usize, &ToolCall)>) -> Vec<Value> {
    let item = match call {
        Some((number, call)) => json!({
            "type": "function_call",
            "call_id": format!("call_{number}"),
            "name": call.tool,
            "arguments": call.input.to_string(),
        }),
        None => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]})
        }
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    vec![
        json!({"type": "response.created", "response": {"id": "resp"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp", "usage": usage}}),
    ]
}

fn candidate(call: Option<(usize, &ToolCall)>) -> Value {
    let part = match call {
        Some((_, call)) => json!({"functionCall": {"name": call.tool, "args": call.input}}),
        None => json!({"text": LAST_WORDS}),
    };
    let usage = json!({"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2});
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}], "usageMetadata": usage})
}
