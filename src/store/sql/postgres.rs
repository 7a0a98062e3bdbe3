//! PostgreSQL, from version 14.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};
use tokio_rustls::TlsConnector;

use super::connection::{Cell, Connection, Fault, Reactor, Row, password};
use super::{Dialect, tls};
use crate::env::Stream;
use crate::topology::sql::{Database, SqlSettings};

/// The protocol's SSLRequest message: its length, and the code 80877103.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

pub(super) const DIALECT: Dialect = Dialect {
    connect,
    try_lock,
    uptime,
    digest_type: "BYTEA",
    bytes_type: "BYTEA",
    table_options: "",
    has_inline_indexes: false,
    hex_opening: r"'\x",
};

struct Postgres {
    client: Client,
    reactor: Reactor,
}

fn connect(settings: &SqlSettings) -> Result<Box<dyn Connection>, Fault> {
    let Database { name, user, .. } = &settings.database;
    let mut config = Config::new();
    // The driver is handed a stream that is already secure.
    config.dbname(name).user(user).application_name("ferrymq").ssl_mode(SslMode::Disable);
    if let Some(password) = password(&settings.database)? {
        config.password(password.expose());
    }
    let reactor = Reactor::new()?;
    let (client, carrier) =
        reactor.run(async { Ok(config.connect_raw(dial(&settings.database).await?, NoTls).await?) })?;
    reactor.runtime().spawn(carrier);

    let mut connection = Box::new(Postgres { client, reactor });
    let silence = settings.lock_timeout.as_millis();
    // A queue's statistics are always stale, and a plan made for an empty table would scan a full one.
    connection.execute(&format!(
        "SET idle_session_timeout = {silence}; SET idle_in_transaction_session_timeout = {silence};
         SET tcp_user_timeout = {silence}; SET standard_conforming_strings = on;
         SET enable_seqscan = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
         SET default_transaction_isolation = 'read committed';
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    ))?;
    Ok(connection)
}

async fn dial(database: &Database) -> Result<Box<dyn Stream>, Fault> {
    let lost = |error: io::Error| tls::sort(&error);
    if let Some(socket) = &database.socket {
        return Ok(Box::new(UnixStream::connect(socket).await.map_err(lost)?));
    }
    let host = database.address.host.as_str();
    let config = database.tls.as_ref().map(tls::config).transpose()?;
    let mut stream = TcpStream::connect((host, database.address.port)).await.map_err(lost)?;
    stream.set_nodelay(true).map_err(lost)?;
    let Some(config) = config else { return Ok(Box::new(stream)) };
    stream.write_all(&TLS_REQUEST).await.map_err(lost)?;
    if stream.read_u8().await.map_err(lost)? != b'S' {
        return Err(tls::not_offered());
    }
    let name = ServerName::try_from(host.to_owned()).map_err(tls::failed)?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(lost)?))
}

/// Advisory locks belong to a database, whose schemas may each hold a store.
fn try_lock(prefix: &str) -> String {
    let key = crc32fast::hash(prefix.as_bytes()) >> 1;
    let schema = format!(
        "COALESCE((SELECT relnamespace FROM pg_class WHERE oid = to_regclass('{prefix}node')),
                  (SELECT oid FROM pg_namespace WHERE nspname = current_schema()), 0)"
    );
    format!("SELECT pg_try_advisory_lock({key}, {schema}::int)::int::bigint")
}

fn uptime(connection: &mut (dyn Connection + 'static)) -> Result<i64, Fault> {
    connection.number("SELECT floor(extract(epoch FROM now() - pg_postmaster_start_time()))::bigint")
}

impl Connection for Postgres {
    fn execute(&mut self, statements: &str) -> Result<(), Fault> {
        self.reactor.run(async { Ok(self.client.batch_execute(statements).await?) })
    }

    fn query(&mut self, statement: &str) -> Result<Vec<Row>, Fault> {
        let rows = self.reactor.run(async { Ok(self.client.query_typed(statement, &[]).await?) })?;
        let cells = |row: tokio_postgres::Row| {
            let cell = |index: usize| match row.columns()[index].type_().name() {
                "int8" => row.try_get(index).map_or(Cell::Other, Cell::Number),
                "bytea" => row.try_get(index).map_or(Cell::Other, Cell::Bytes),
                _ => row.try_get(index).map_or(Cell::Other, |text: String| Cell::Bytes(text.into())),
            };
            Row(Vec::from_iter((0..row.len()).map(cell)).into_iter())
        };
        Ok(rows.into_iter().map(cells).collect())
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
            // Without the detail, which may quote a message.
            (Some(server), _) => Self::of_server(server.code().code(), server.message()),
            (None, None) => Self::Lost(error.to_string()),
            (None, Some(cause)) => {
                cause.downcast_ref().map_or_else(|| Self::Denied(format!("{error}: {cause}")), tls::sort)
            }
        }
    }
}
