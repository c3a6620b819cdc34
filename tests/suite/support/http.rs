//! Plain requests to `--listen`.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

/// Sends a request as it is written, and gives the answer's status and body.
pub fn send(address: &str, request: &[u8]) -> (u16, String) {
    answer(begin(address, request))
}

pub fn begin(address: &str, request: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    // The server may answer and close before it has read all.
    let _ = stream.write_all(request);
    stream
}

pub fn answer(mut stream: TcpStream) -> (u16, String) {
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (
        head.split(' ').nth(1).unwrap().parse().unwrap(),
        body.to_owned(),
    )
}

pub fn get(address: &str, path: &str) -> (u16, String) {
    send(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
}

/// Each header is a whole line.
pub fn post(address: &str, path: &str, headers: &[String], body: &str) -> u16 {
    let headers = headers
        .iter()
        .map(|it| it.clone() + "\r\n")
        .collect::<String>();
    let request = format!(
        "POST {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    send(address, request.as_bytes()).0
}

/// The sum of the series whose names and labels hold all these texts.
pub fn metric(address: &str, texts: &[&str]) -> u64 {
    let text = get(address, "/metrics").1;
    let series = text
        .lines()
        .filter(|line| !line.starts_with('#') && texts.iter().all(|it| line.contains(it)));
    series
        .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}
