//! The keys of an `sql` store, and its URL.
//!
//! No error here quotes the URL: when it is malformed, any part of it may be the password.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Address;
use crate::password::Secret;
use crate::printable::Printable;
use crate::yaml::{Error, Interval, Place, Spanned};

const DEFAULT_PREFIX: &str = "ferrymq_";
/// Leaves room for the longest name of a table or an index within PostgreSQL's 63 bytes.
const MAX_PREFIX_BYTES: usize = 40;
const DEFAULT_LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// A master speaks to its database every second, and must be able to be late.
const LOCK_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SqlSettings {
    pub(crate) database: Database,
    /// Safe to write into a statement as it is.
    pub(crate) table_prefix: String,
    /// How long a silent master keeps its lock.
    pub(crate) lock_timeout: Duration,
    /// How long a node waits for its database before it gives up. None is for ever.
    pub(crate) max_outage: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Database {
    pub(crate) product: Product,
    pub(crate) address: Address,
    /// A Unix socket, which is used in place of `address`.
    pub(crate) socket: Option<PathBuf>,
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) password: Option<Secret>,
    pub(crate) tls: Option<Tls>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Product {
    Postgres,
    /// Or MariaDB.
    Mysql,
}

/// The server's certificate and name are always verified.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tls {
    /// Trusted in place of the system's authorities.
    pub(crate) authorities: Option<PathBuf>,
    /// The node's certificate and key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy)]
pub(super) struct SqlEntry<'a> {
    pub(super) url: Option<&'a Spanned<String>>,
    pub(super) password: Option<&'a Spanned<String>>,
    pub(super) table_prefix: Option<&'a Spanned<String>>,
    pub(super) lock_timeout: Option<&'a Spanned<Interval>>,
    pub(super) max_outage: Option<&'a Spanned<Interval>>,
}

impl SqlEntry<'_> {
    pub(super) fn first_key(self) -> Option<(&'static str, Place)> {
        let texts = [("url", self.url), ("password", self.password), ("table_prefix", self.table_prefix)];
        let times = [("lock_timeout", self.lock_timeout), ("max_outage", self.max_outage)];
        let text = texts.into_iter().find_map(|(key, value)| Some((key, value?.place)));
        text.or_else(|| times.into_iter().find_map(|(key, value)| Some((key, value?.place))))
    }

    pub(super) fn or(self, defaults: Self) -> Self {
        Self {
            url: self.url.or(defaults.url),
            password: self.password.or(defaults.password),
            table_prefix: self.table_prefix.or(defaults.table_prefix),
            lock_timeout: self.lock_timeout.or(defaults.lock_timeout),
            max_outage: self.max_outage.or(defaults.max_outage),
        }
    }

    /// `kind` is where the file asks for an SQL store.
    pub(super) fn resolve(self, kind: Place, folder: &Path) -> Result<SqlSettings, Error> {
        let url = self.url.ok_or_else(|| kind.error("an `sql` store needs a `url`"))?;
        let mut database = Database::parse(url.value.trim(), folder).map_err(|cause| url.error(cause))?;
        database.password = database.password.or(self.password.map(|password| Secret::new(&password.value)));
        if let Some(prefix) = self.table_prefix.filter(|prefix| !is_prefix(&prefix.value)) {
            return Err(prefix.error(format_args!(
                "a `table_prefix` is up to {MAX_PREFIX_BYTES} lower-case letters, digits and `_`, and starts with a letter"
            )));
        }
        if let Some(timeout) = self.lock_timeout.filter(|timeout| !LOCK_TIMEOUTS.contains(&timeout.value.0)) {
            return Err(timeout.error("`lock_timeout` must be from 3s to 1h"));
        }
        Ok(SqlSettings {
            database,
            table_prefix: self.table_prefix.map_or(DEFAULT_PREFIX, |prefix| &prefix.value).to_owned(),
            lock_timeout: self.lock_timeout.map_or(DEFAULT_LOCK_TIMEOUT, |timeout| timeout.value.0),
            max_outage: self.max_outage.map(|outage| outage.value.0),
        })
    }
}

fn is_prefix(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    text.len() <= MAX_PREFIX_BYTES && text.starts_with(|c: char| c.is_ascii_lowercase()) && text.bytes().all(allowed)
}

impl Database {
    fn parse(url: &str, folder: &Path) -> Result<Self, &'static str> {
        let (scheme, rest) = url.strip_prefix("jdbc:").unwrap_or(url).split_once("://").unwrap_or_default();
        let (product, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => (Product::Postgres, 5432),
            "mysql" | "mariadb" => (Product::Mysql, 3306),
            _ => return Err("a database's `url` starts with postgres://, mysql:// or mariadb://"),
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if login.contains(['/', '?']) {
            return Err("in the `url`, write a password's `/` and `?` as %2F and %3F, and an option's `@` as %40");
        }
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (server, name) = rest.split_once('/').unwrap_or((rest, ""));
        let options = Options::parse(options, folder)?;

        let server = if server.is_empty() && options.socket.is_some() { "localhost" } else { server };
        let address = server.parse().or_else(|_| format!("{server}:{default_port}").parse::<Address>());
        let address = address.map_err(|_| "the `url` needs one HOST or HOST:PORT, as in postgres://mq@db:5432/mq")?;
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let user = Some(decode(user)?).filter(|user| !user.is_empty()).or(options.user.clone());
        let user = user.ok_or("the `url` needs a user, as in postgres://mq@db/mq")?;
        if name.is_empty() || name.contains(['/', ';', '&', '=']) {
            return Err("the `url` needs the name of a database, as in postgres://mq@db/mq");
        }
        let tls = options.tls(&address)?;
        let password = password.map(decode).transpose()?.or(options.password).map(Secret::new);
        Ok(Self { product, address, socket: options.socket, name: decode(name)?, user, password, tls })
    }
}

/// What follows the `?` of a URL, in PostgreSQL's spelling or in MySQL's.
#[derive(Default)]
struct Options {
    user: Option<String>,
    password: Option<String>,
    socket: Option<PathBuf>,
    encrypt: Option<bool>,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Options {
    fn parse(text: &str, folder: &Path) -> Result<Self, &'static str> {
        let mut options = Self::default();
        for option in text.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = decode(value)?;
            match name.to_ascii_lowercase().as_str() {
                "user" => options.user = Some(value),
                "password" => options.password = Some(value),
                "socket" => options.socket = Some(folder.join(value)),
                "sslmode" | "ssl-mode" => options.encrypt = Some(encrypts(&value)?),
                "sslrootcert" | "ssl-ca" => options.authorities = Some(folder.join(value)),
                "sslcert" | "ssl-cert" => options.certificate = Some(folder.join(value)),
                "sslkey" | "ssl-key" => options.key = Some(folder.join(value)),
                _ => {
                    return Err(
                        "the `url` takes only sslmode, sslrootcert, sslcert, sslkey, socket, user and password",
                    );
                }
            }
        }
        Ok(options)
    }

    fn tls(&self, address: &Address) -> Result<Option<Tls>, &'static str> {
        if self.certificate.is_some() != self.key.is_some() {
            return Err("sslcert and sslkey go together");
        }
        let identity = self.certificate.clone().zip(self.key.clone());
        let tls = Tls { authorities: self.authorities.clone(), identity };
        let has_files = tls != Tls::default();
        match self.encrypt.unwrap_or(has_files || (self.socket.is_none() && !address.is_loopback())) {
            true if self.socket.is_some() => Err("TLS cannot be used on a `socket`"),
            false if has_files => Err("with sslmode=disable, the certificates in the `url` would be ignored"),
            encrypt => Ok(encrypt.then_some(tls)),
        }
    }
}

fn encrypts(mode: &str) -> Result<bool, &'static str> {
    match mode.to_ascii_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => Ok(false),
        "require" | "required" | "verify-ca" | "verify-full" | "verify-identity" => Ok(true),
        _ => Err("sslmode is `verify-full` or `disable`: a node never falls back from TLS to plain text"),
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    const MALFORMED: &str = "in the `url`, `%` starts two hexadecimal digits of UTF-8 text; write a plain one as %25";
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digit = |index| part.chars().nth(index).and_then(|digit| digit.to_digit(16)).ok_or(MALFORMED);
        bytes.push((digit(0)? * 16 + digit(1)?) as u8);
        bytes.extend_from_slice(&part.as_bytes()[2..]);
    }
    String::from_utf8(bytes).map_err(|_| MALFORMED)
}

impl Product {
    /// Its URLs' scheme, and the cargo feature of its driver.
    fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        }
    }
}

impl SqlSettings {
    #[cfg(not(all(feature = "postgres", feature = "mysql")))]
    pub(crate) fn missing_driver(&self) -> String {
        format!("{self} needs a build with the cargo feature `{}`", self.database.product.name())
    }
}

/// Names the store, without its password.
impl fmt::Display for SqlSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Database { product, address, socket, name, user, .. } = &self.database;
        let server = socket.as_ref().map_or_else(|| address.to_string(), |socket| format!("[{}]", socket.display()));
        let url = format!("{}://{user}@{server}/{name}", product.name());
        write!(formatter, "{} ({}*)", Printable(url), self.table_prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::{StoreSettings, Topology};

    fn load(text: &str) -> Result<SqlSettings, String> {
        let topology = Topology::parse(text, Path::new("etc/mesh.yaml")).map_err(|error| error.to_string())?;
        match topology.nodes.into_values().next().unwrap().store {
            StoreSettings::Sql(settings) => Ok(*settings),
            other => panic!("{other:?}"),
        }
    }

    fn store(keys: &str) -> Result<SqlSettings, String> {
        load(&format!("nodes:\n  a:\n    store: {{kind: sql, {keys}}}"))
    }

    fn url(url: &str) -> Result<SqlSettings, String> {
        store(&format!("url: '{url}'"))
    }

    #[test]
    fn a_url_is_read_in_each_spelling_and_shown_without_its_password() {
        for (text, shown, password) in [
            ("postgres://mq:s3cret@db/mq", "postgres://mq@db:5432/mq", "s3cret"),
            ("mariadb://m%71:s3cret:@%2F@[::1]:7/q", "mysql://mq@[::1]:7/q", "s3cret:@/"),
            ("jdbc:postgresql://db/q?user=mq&password=s3cret", "postgres://mq@db:5432/q", "s3cret"),
            ("mysql://mq:s3cret@/q?socket=/run/db.sock", "mysql://mq@[/run/db.sock]/q", "s3cret"),
        ] {
            let settings = url(text).unwrap();
            assert_eq!(settings.to_string(), format!("{shown} (ferrymq_*)"));
            assert!(!format!("{settings:?}").contains("s3cret"));
            assert_eq!(settings.database.password.unwrap().expose(), password);
        }
    }

    #[test]
    fn tls_is_the_default_beyond_this_machine() {
        let tls = |text| url(text).unwrap().database.tls;
        assert_eq!(tls("postgres://mq@db/mq"), Some(Tls::default()));
        assert_eq!(tls("postgres://mq@db/mq?sslmode=disable"), None);
        assert_eq!(tls("postgres://mq@localhost/mq"), None);
        assert_eq!(tls("mysql://mq@localhost/mq?ssl-mode=VERIFY_IDENTITY"), Some(Tls::default()));
        assert_eq!(tls("mysql://mq@localhost/mq?ssl-ca=ca.pem").unwrap().authorities.unwrap(), Path::new("etc/ca.pem"));
    }

    #[test]
    fn a_bad_url_gets_its_cause_and_is_never_quoted() {
        for (text, cause) in [
            ("oracle://mq:s3cret@db/mq", "starts with postgres://"),
            ("mq:s3cret@db", "starts with postgres://"),
            ("postgres://mq:s3cret/mq", "needs one HOST"),
            ("postgres://mq:a/s3cret@db/mq", "%2F"),
            ("postgres://db:1/mq?password=a@s3cret", "%40"),
            ("postgres://mq:s3cret%@db/mq", "%25"),
            ("postgres://mq:s3cret%é1@db/mq", "%25"),
            ("postgres://mq@db/mq?password=a&s3cret", "takes only"),
            ("postgres://mq@db/mq;password=s3cret", "name of a database"),
            ("postgres://db/mq", "needs a user"),
            ("postgres://mq@db/mq?sslmode=prefer", "never falls back"),
            ("postgres://mq@db/mq?sslmode=disable&sslrootcert=ca.pem", "would be ignored"),
            ("postgres://mq@db/mq?sslkey=a.key", "go together"),
            ("postgres://mq@db/mq?sslmode=require&socket=/s", "on a `socket`"),
        ] {
            let error = url(text).unwrap_err();
            assert!(error.starts_with("etc/mesh.yaml:3:29: ") && error.contains(cause), "{error}");
            assert!(!error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_key_that_is_wrong_or_would_be_ignored_is_refused() {
        for (keys, cause) in [
            ("password: x", "needs a `url`"),
            ("url: 'mysql://u@h/d', table_prefix: 'x; DROP'", "lower-case letters"),
            ("url: 'mysql://u@h/d', lock_timeout: 1s", "from 3s to 1h"),
            ("url: 'mysql://u@h/d', path: data", "an `sql` store has no `path`"),
        ] {
            assert!(store(keys).unwrap_err().contains(cause), "{keys}");
        }
        assert!(load("nodes: {a: {store: {url: x}}}").unwrap_err().contains("a `journal` store has no `url`"));
    }

    #[test]
    fn defaults_may_hold_all_but_the_url() {
        let text = "defaults: {store: {kind: sql, password: p, table_prefix: mq_, max_outage: 1m}}\n\
                    nodes: {a: {store: {url: 'mysql://u@h/d'}}}";
        let SqlSettings { database, table_prefix, max_outage, .. } = load(text).unwrap();
        assert_eq!((database.password, &*table_prefix), (Some(Secret::new("p")), "mq_"));
        assert_eq!(max_outage, Some(Duration::from_secs(60)));
    }

    #[test]
    fn the_simulator_puts_a_journal_in_its_place_and_needs_no_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "nodes: {a: {store: {kind: sql, url: '${FERRYMQ_UNSET}', password: '${FERRYMQ_UNSET}'}}}";
        std::fs::write(&file, text).unwrap();
        let topology = Topology::load_for_simulation(file.path()).unwrap();
        assert!(matches!(topology.nodes.into_values().next().unwrap().store, StoreSettings::Journal { .. }));
    }
}
