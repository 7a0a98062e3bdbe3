//! A blocking STOMP 1.2 client that shares no code with the broker.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use super::PATIENCE;

#[derive(Debug)]
pub struct Frame {
    verb: String,
    pub headers: BTreeMap<String, String>,
    /// Text without a NUL.
    pub body: String,
}

impl Frame {
    pub fn is_redelivered(&self) -> bool {
        self.headers.get("redelivered").is_some_and(|value| value == "true")
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    /// Those that came while a receipt was awaited.
    messages: VecDeque<Frame>,
}

impl Client {
    pub fn connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut client = Self { stream: BufReader::new(stream), messages: VecDeque::new() };
        client.exchange("CONNECT\naccept-version:1.2\nhost:/", "", "CONNECTED")?;
        Ok(client)
    }

    /// Sends a persistent message, and waits until it is confirmed.
    pub fn send(&mut self, destination: &str, body: &str) -> io::Result<()> {
        self.exchange(&format!("SEND\ndestination:{destination}\npersistent:true\nreceipt:r"), body, "RECEIPT")
    }

    pub fn subscribe(&mut self, destination: &str) -> io::Result<()> {
        let head = format!("SUBSCRIBE\nid:0\ndestination:{destination}\nack:client-individual\nreceipt:r");
        self.exchange(&head, "", "RECEIPT")
    }

    pub fn receive(&mut self) -> io::Result<Frame> {
        self.messages.pop_front().map_or_else(|| self.read(), Ok)
    }

    /// Waits until the acknowledgement is confirmed.
    pub fn acknowledge(&mut self, message: &Frame) -> io::Result<()> {
        // Header values are kept escaped, so they can be sent back as they are.
        self.exchange(&format!("ACK\nid:{}\nreceipt:r", message.headers["ack"]), "", "RECEIPT")
    }

    fn exchange(&mut self, head: &str, body: &str, answer: &str) -> io::Result<()> {
        self.stream.get_mut().write_all(format!("{head}\n\n{body}\0").as_bytes())?;
        loop {
            match self.read()? {
                frame if frame.verb == answer => return Ok(()),
                frame => self.messages.push_back(frame),
            }
        }
    }

    fn read(&mut self) -> io::Result<Frame> {
        let mut bytes = Vec::new();
        self.stream.read_until(0, &mut bytes)?;
        if bytes.pop() != Some(0) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let text = String::from_utf8(bytes).expect("tests send text");
        let (head, body) = text.trim_start().split_once("\n\n").expect("a frame has a blank line");
        let verb = head.lines().next().unwrap_or_default().to_owned();
        if verb == "ERROR" {
            return Err(io::Error::other(text));
        }
        let headers = head.lines().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(Frame { verb, headers, body: body.to_owned() })
    }
}
