//! The store on PostgreSQL, MySQL or MariaDB. See `docs/sql.md`.
//!
//! It speaks to a real server, and so lies outside the `env` seam: the simulator runs a journal in its place.

mod changes;
mod connection;
mod lock;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod tls;
mod write;

use std::ops::Range;
use std::time::Instant;

use tracing::{info, warn};

use self::changes::Changes;
use self::connection::{Connection, Fault};
use self::lock::Tenure;
use super::{Health, Loaded, Op, Position, QueueId, Recovered, Store, StoreError};
use crate::identity::NodeName;
use crate::topology::sql::{Product, SqlSettings};

type Connect = fn(&SqlSettings) -> Result<Box<dyn Connection>, Fault>;

/// All in which the databases differ.
struct Dialect {
    /// Opens a session that the server ends after `lock_timeout` of silence.
    connect: Connect,
    /// For a table prefix, a query that takes the session's lock if it is free, and then gives 1.
    try_lock: fn(&str) -> String,
    /// The seconds since the server started.
    uptime: fn(&mut (dyn Connection + 'static)) -> Result<i64, Fault>,
    digest_type: &'static str,
    bytes_type: &'static str,
    table_options: &'static str,
    has_inline_indexes: bool,
    /// Starts a literal of bytes, which hexadecimal digits and a quote complete.
    hex_opening: &'static str,
}

struct Tables {
    dialect: &'static Dialect,
    prefix: String,
}

impl Tables {
    fn of(settings: &SqlSettings) -> Result<Self, StoreError> {
        let dialect = match settings.database.product {
            #[cfg(feature = "postgres")]
            Product::Postgres => &postgres::DIALECT,
            #[cfg(feature = "mysql")]
            Product::Mysql => &mysql::DIALECT,
            #[cfg(not(all(feature = "postgres", feature = "mysql")))]
            _ => return Err(StoreError::Fatal(settings.missing_driver())),
        };
        Ok(Self { dialect, prefix: settings.table_prefix.clone() })
    }
}

pub(super) fn schema(settings: &SqlSettings) -> Result<String, StoreError> {
    Tables::of(settings).map(|tables| schema::statements(tables.dialect, &tables.prefix))
}

pub(super) fn open(settings: &SqlSettings, node: &NodeName) -> Result<(Box<dyn Store>, Recovered), StoreError> {
    let tables = Tables::of(settings)?;
    let failed = |fault| match fault {
        Fault::Lost(_) | Fault::Silent => StoreError::Away(format!("cannot reach {settings}: {fault}")),
        _ => StoreError::Fatal(format!("{settings}: {fault}")),
    };
    let mut connection = (tables.dialect.connect)(settings).map_err(failed)?;
    let Some(tenure) = lock::take(&mut *connection, &tables, node).map_err(failed)? else {
        return Err(StoreError::Locked(format!("{settings} is locked: another process is using this store")));
    };
    let recovered = read::recover(&mut *connection, &tables).map_err(failed)?;
    let last_body = connection.number(&format!("SELECT COALESCE(MAX(id), 0) FROM {}bodies", tables.prefix));
    let store = SqlStore {
        settings: settings.clone(),
        tables,
        tenure,
        next_body: last_body.map_err(failed)? + 1,
        connection: Some(connection),
        in_doubt: false,
        outage: None,
    };
    Ok((Box::new(store), recovered))
}

struct SqlStore {
    settings: SqlSettings,
    tables: Tables,
    /// It holds the lock.
    connection: Option<Box<dyn Connection>>,
    /// As far as the caller has been told.
    tenure: Tenure,
    next_body: i64,
    /// The last write failed, but may have been committed.
    in_doubt: bool,
    /// Since when the database has been away, and the cause that was last logged.
    outage: Option<(Instant, String)>,
}

impl SqlStore {
    /// Does `work` on a session that holds the lock. A session may have been ended unnoticed, so a failure on an
    /// old one is worth a second try.
    fn call<T>(
        &mut self,
        mut work: impl FnMut(&mut Self, &mut (dyn Connection + 'static)) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let was_connected = self.connection.is_some();
        let outcome = match self.attempt(&mut work) {
            Err(fault) if was_connected && !matches!(fault, Fault::Silent) => self.attempt(&mut work),
            outcome => outcome,
        };
        match outcome {
            Ok(value) => {
                self.outage.take().inspect(|_| info!("the database is back"));
                Ok(value)
            }
            Err(Fault::Final(cause) | Fault::NoTable(cause)) => {
                Err(StoreError::Fatal(format!("{}: {cause}", self.settings)))
            }
            // Even a login that is refused can be mended, and nothing is lost by waiting.
            Err(fault) => Err(self.away(format!("cannot use {}: {fault}", self.settings))),
        }
    }

    fn attempt<T>(
        &mut self,
        work: &mut impl FnMut(&mut Self, &mut (dyn Connection + 'static)) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = (self.tables.dialect.connect)(&self.settings)?;
                self.tenure.resume(&mut *connection, &self.tables, self.in_doubt)?;
                connection
            }
        };
        // A failure drops the connection, and the server then rolls back what was open.
        let value = work(self, &mut *connection)?;
        self.connection = Some(connection);
        Ok(value)
    }

    fn away(&mut self, cause: String) -> StoreError {
        let (since, logged) = self.outage.get_or_insert_with(|| (Instant::now(), String::new()));
        if let Some(limit) = self.settings.max_outage.filter(|&limit| since.elapsed() >= limit) {
            return StoreError::Fatal(format!("{cause}; gave up after the `max_outage` of {limit:?}"));
        }
        if *logged != cause {
            warn!("no persistent message is confirmed until the database is back: {cause}");
            logged.clone_from(&cause);
        }
        StoreError::Away(cause)
    }

    fn check_tenure(&mut self, connection: &mut (dyn Connection + 'static)) -> Result<i64, Fault> {
        self.tenure.check(connection, &self.tables, self.in_doubt)
    }
}

impl Store for SqlStore {
    /// Every commit is synced.
    fn write(&mut self, batch: &[Op], _sync: bool) -> Result<(), StoreError> {
        if batch.is_empty() {
            return self.call(Self::check_tenure).map(drop);
        }
        let changes = Changes::of(batch);
        self.call(|store, connection| {
            if store.in_doubt && store.check_tenure(connection)? > store.tenure.batch {
                return Ok(());
            }
            store.in_doubt = true;
            write::commit(connection, &store.tables, &changes, store.tenure, store.next_body)
        })?;
        self.in_doubt = false;
        self.tenure.batch += 1;
        self.next_body += changes.bodies.last_key_value().map_or(0, |(&index, _)| index as i64 + 1);
        Ok(())
    }

    fn read(&mut self, queue: QueueId, positions: Range<Position>, budget: u64) -> Result<Vec<Loaded>, StoreError> {
        self.call(|store, connection| read::messages(connection, &store.tables, queue, positions.clone(), budget))
    }

    /// Keeps the session, and so the lock, alive.
    fn maintain(&mut self, tick: bool) -> Result<bool, StoreError> {
        if tick {
            self.call(Self::check_tenure)?;
        }
        Ok(false)
    }

    fn health(&self) -> Health {
        Health::default()
    }
}
