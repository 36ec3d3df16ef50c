//! A small HTTP server, for the mock model and for the hosts that an agent tries to reach.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub(crate) struct Request {
    /// The `Host` header, without its port.
    pub host: String,
    pub path: String,
    pub body: Vec<u8>,
}

pub(crate) enum Response {
    Ok { content_type: &'static str, body: String },
    Redirect { location: String },
}

/// Answers one request on each connection, until the tests end.
pub(crate) fn serve(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    answer: impl Fn(Request) -> Response + Clone + Send + 'static,
) {
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, answer) = (tls.clone(), answer.clone());
            thread::spawn(move || match tls {
                Some(tls) => exchange(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), answer),
                None => exchange(stream, answer),
            });
        }
    });
}

fn exchange(mut stream: impl Read + Write, answer: impl Fn(Request) -> Response) -> io::Result<()> {
    let mut reader = BufReader::new(&mut stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let path = head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?;
    let host = header("host").and_then(|value| value.split(':').next()).unwrap_or_default();
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;

    let (start, body) = match answer(Request { host: host.into(), path: path.into(), body }) {
        Response::Ok { content_type, body } => (format!("200 OK\r\ncontent-type: {content_type}"), body),
        Response::Redirect { location } => (format!("302 Found\r\nlocation: {location}"), String::new()),
    };
    write!(stream, "HTTP/1.1 {start}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    stream.flush()
}
