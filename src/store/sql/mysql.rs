//! MySQL and MariaDB, with InnoDB.

use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, IoError, OptsBuilder, SslOpts, Value};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;

use super::connection::{Cell, Connection, Fault, Reactor, Row, password};
use super::{Dialect, tls};
use crate::env::ring_provider;
use crate::password::Secret;
use crate::topology::sql::{Database, SqlSettings, Tls};

pub(super) const DIALECT: Dialect = Dialect {
    connect,
    try_lock,
    uptime,
    digest_type: "BINARY(32)",
    bytes_type: "MEDIUMBLOB",
    table_options: " ENGINE = InnoDB",
    has_inline_indexes: true,
    hex_opening: "x'",
};

/// Refusals of a login whose SQLSTATE does not say so: no right to the database, an unknown database, a host that is
/// not allowed, and a server that insists on TLS.
const LOGIN_ERRORS: [u16; 4] = [1044, 1049, 1130, 3159];

/// A user's quota of connections or queries is used up, which the SQLSTATE calls a syntax error.
const QUOTA_ERRORS: [u16; 2] = [1203, 1226];

struct Mysql {
    /// Taken only on drop.
    conn: Option<Conn>,
    reactor: Reactor,
}

fn connect(settings: &SqlSettings) -> Result<Box<dyn Connection>, Fault> {
    let Database { address, socket, name, user, tls, .. } = &settings.database;
    let options = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .socket(socket.as_ref().map(|socket| socket.to_string_lossy()))
        .prefer_socket(false)
        .db_name(Some(name))
        .user(Some(user))
        .pass(password(&settings.database)?.as_ref().map(Secret::expose))
        .ssl_opts(tls.as_ref().map(tls_options).transpose()?);
    let reactor = Reactor::new()?;
    let conn = reactor.run(async { Ok(Conn::new(options).await?) })?;

    let mut connection: Box<dyn Connection> = Box::new(Mysql { conn: Some(conn), reactor });
    let silence = settings.lock_timeout.as_secs();
    // The fence relies on a strict mode. Without autocommit, a query would leave a transaction open.
    connection.execute(&format!(
        "SET SESSION wait_timeout = {silence}, net_read_timeout = {silence}, net_write_timeout = {silence},
             sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, completion_type = 0;
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    ))?;
    // Unlike PostgreSQL's, this setting is not a session's to change.
    if connection.number("SELECT @@innodb_flush_log_at_trx_commit IN (0, 2)")? == 1 {
        static WARNED: std::sync::Once = std::sync::Once::new();
        let cause = "innodb_flush_log_at_trx_commit is not 1";
        WARNED.call_once(|| tracing::warn!("{settings}: {cause}, so a crash there can lose confirmed messages"));
    }
    Ok(connection)
}

fn tls_options(settings: &Tls) -> Result<SslOpts, Fault> {
    // The driver uses the process's provider, and panics if a program has two and chose neither.
    if CryptoProvider::get_default().is_none() {
        drop(ring_provider().install_default());
    }
    // The driver reads the files itself, but its errors name none.
    tls::config(settings)?;
    let roots = match &settings.authorities {
        Some(file) => vec![file.clone().into()],
        None => {
            let mut system = rustls_native_certs::load_native_certs().certs;
            // The driver fails on a root that it cannot parse.
            system.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
            system.iter().map(|root| root.to_vec().into()).collect()
        }
    };
    let identity =
        settings.identity.clone().map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into()));
    Ok(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots).with_client_identity(identity))
}

/// Named locks belong to the whole server, and a name has at most 64 characters.
fn try_lock(prefix: &str) -> String {
    format!("SELECT COALESCE(GET_LOCK(SHA2(CONCAT(DATABASE(), '.{prefix}'), 256), 0), 0)")
}

fn uptime(connection: &mut (dyn Connection + 'static)) -> Result<i64, Fault> {
    let Some(mut row) = connection.query("SHOW GLOBAL STATUS LIKE 'Uptime'")?.pop() else { return Ok(i64::MAX) };
    row.bytes()?;
    row.number()
}

impl Connection for Mysql {
    fn execute(&mut self, statements: &str) -> Result<(), Fault> {
        let conn = self.conn.as_mut().expect("it is taken only on drop");
        self.reactor.run(async { Ok(conn.query_drop(statements).await?) })
    }

    fn query(&mut self, statement: &str) -> Result<Vec<Row>, Fault> {
        let conn = self.conn.as_mut().expect("it is taken only on drop");
        let cell = |value| if let Some(Value::Bytes(bytes)) = value { Cell::Bytes(bytes) } else { Cell::Other };
        let cells = |row: mysql_async::Row| Row(Vec::from_iter(row.unwrap_raw().into_iter().map(cell)).into_iter());
        self.reactor.run(async { Ok(conn.query_map(statement, cells).await?) })
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        // The driver hands a dropped connection to the current runtime. Another than ours would keep it open.
        let _within = self.reactor.runtime().enter();
        self.conn = None;
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(server) if LOGIN_ERRORS.contains(&server.code) => Self::of_server("28000", &server.message),
            Error::Server(server) if QUOTA_ERRORS.contains(&server.code) => Self::of_server("HY000", &server.message),
            Error::Server(server) => Self::of_server(&server.state, &server.message),
            Error::Io(IoError::Io(cause)) => tls::sort(&cause),
            Error::Io(IoError::Tls(cause)) => tls::failed(cause),
            Error::Driver(DriverError::NoClientSslFlagFromServer) => tls::not_offered(),
            Error::Driver(cause @ DriverError::UnknownAuthPlugin { .. }) => Self::Denied(cause.to_string()),
            Error::Driver(cause) => Self::Lost(cause.to_string()),
            other => Self::Lost(other.to_string()),
        }
    }
}
