//! Calls a node's admin API.

use std::time::Duration;

use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::admin::{API, Missing};
use crate::cli::identity::Identity;
use crate::cli::{Failure, connect, output, process};
use crate::topology::AdminUrl;

/// Room for a million destinations.
const MAX_ANSWER_BYTES: u64 = 256 << 20;
/// A node may have to wait for others before it answers.
const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(in crate::cli) struct AdminArguments {
    /// Any node's admin address; https://HOST:PORT if it speaks TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8161")]
    admin: AdminUrl,
    #[command(flatten)]
    identity: Identity,
}

pub(super) struct Api {
    arguments: AdminArguments,
    /// A header line, or nothing. Made once, as it may ask for a password.
    authorization: String,
    runtime: Runtime,
}

impl Api {
    pub(super) fn new(arguments: AdminArguments) -> Result<Self, Failure> {
        Ok(Self { authorization: arguments.identity.authorization()?, arguments, runtime: process::single_threaded()? })
    }

    /// `query` is an object. Its nulls are left out.
    pub(super) fn get<T: DeserializeOwned>(&self, route: &str, query: &Value) -> Result<T, Failure> {
        let given = query.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let pairs = given.map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        self.read(self.runtime.block_on(self.call("GET", &format!("{route}?{query}"), ""))?)
    }

    pub(super) fn post<T: DeserializeOwned>(&self, route: &str, body: &Value) -> Result<T, Failure> {
        self.read(self.runtime.block_on(self.call("POST", route, &body.to_string()))?)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, answer: Value) -> Result<T, Failure> {
        serde_json::from_value(answer).map_err(|_| self.not_admin())
    }

    /// An answer to HTTP/1.0 is never chunked, and ends with its connection.
    async fn call(&self, method: &str, target: &str, body: &str) -> Result<Value, Failure> {
        let AdminArguments { admin: AdminUrl { address, tls }, identity } = &self.arguments;
        let content = format!("Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let request = format!("{method} {API}{target} HTTP/1.0\r\nHost: {address}\r\n{}{content}", self.authorization);
        let (mut stream, mut answer) = (connect::open(address, *tls, identity).await?, Vec::new());
        let exchange = async {
            stream.write_all(request.as_bytes()).await?;
            stream.flush().await?;
            stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await
        };
        timeout(ANSWER_TIME_LIMIT, exchange)
            .await
            .map_err(|_| Failure::failed(format_args!("{address} gave no answer within {ANSWER_TIME_LIMIT:?}")))?
            .map_err(|error| Failure::failed(format_args!("{address}: {error}")))?;

        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").ok_or_else(|| self.not_admin())?;
        let body: Value = serde_json::from_str(body).map_err(|_| self.not_admin())?;
        match (head.strip_prefix("HTTP/").and_then(|head| head.split(' ').nth(1)), body["error"].as_str()) {
            (Some("200"), _) => Ok(body),
            (Some("400" | "422"), Some(cause)) => Err(Failure::usage(cause)),
            (Some("401"), Some(cause)) => {
                Err(Failure::failed(format_args!("the node at {address} answers: {cause}; see --user")))
            }
            (Some(_), Some(cause)) => Err(Failure::failed(format_args!("the node at {address} answers: {cause}"))),
            _ => Err(self.not_admin()),
        }
    }

    fn not_admin(&self) -> Failure {
        let AdminUrl { address, tls } = &self.arguments.admin;
        let scheme = if *tls { "" } else { ", and does it need https://" };
        Failure::failed(format_args!("{address} did not answer as a node does; is this its `admin` port{scheme}?"))
    }
}

pub(super) fn report_missing(missing: &[Missing]) {
    missing.iter().for_each(|Missing { node, error }| output::complain(format_args!("without {node}: {error}")));
}
