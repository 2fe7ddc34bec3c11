//! Where the database is, and how a session with it begins.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, OnceCell};
use tokio_postgres::config::Host;
use tokio_postgres::{AsyncMessage, Config};
use tokio_util::sync::CancellationToken;

use super::tls::Tls;
use super::{Session, parameters, pooler};
use crate::outage::Outage;
use crate::secret::Secret;

const SETTING: &str = "--database-url (TALENT_SYNC_DATABASE_URL)";

/// The job's locks and reads count on this isolation level, whatever the server's default. The
/// keepalives make the server free the locks of a client that has vanished.
const SESSION_SETTINGS: &str = "SET default_transaction_isolation = 'read committed'; SET jit = off;
     SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4";

/// It displays without its password.
#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: Tls,
    has_own_sessions: Arc<OnceCell<()>>,
}

impl FromStr for Database {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        let unusable = || format!("cannot use {SETTING}");
        let (mut config, tls) = parameters::parse(url).with_context(unusable)?;
        if config.get_hosts().is_empty() {
            // A handshake needs a name to check.
            for address in config.get_hostaddrs().to_vec() {
                config.host(address.to_string());
            }
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        // As in libpq, sslmode does not apply to a Unix socket.
        let is_local = |host: &Host| matches!(host, Host::Unix(_));
        let is_local = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_local);
        let tls = if is_local { Tls::default() } else { Tls::new(&tls).with_context(unusable)? };
        Ok(Self { config, tls, has_own_sessions: Arc::default() })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host(), self.port(), self.name())
    }
}

impl Database {
    /// Another database on the same server, reached in the same way.
    pub fn with_name(&self, name: &str) -> Self {
        let mut other = Self { has_own_sessions: Arc::default(), ..self.clone() };
        other.config.dbname(name);
        other
    }

    pub fn with_password(mut self, password: &Secret) -> Self {
        self.config.password(password.expose());
        self
    }

    fn host(&self) -> String {
        match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => "(no host)".to_owned(),
        }
    }

    fn port(&self) -> u16 {
        self.config.get_ports().first().copied().unwrap_or(5432)
    }

    fn name(&self) -> &str {
        self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
    }

    /// The command that opens this database, without the password.
    pub fn psql_command(&self) -> String {
        let user = self.config.get_user().map(|user| format!(" -U {user}")).unwrap_or_default();
        format!("psql -h {} -p {}{user} {}", self.host(), self.port(), self.name())
    }

    pub async fn connect(&self) -> Result<Session> {
        self.connect_until(CancellationToken::new()).await
    }

    /// Cancelling `closed` drops the connection, whatever it is doing.
    pub(super) async fn connect_until(&self, closed: CancellationToken) -> Result<Session> {
        let connect = async {
            let session = self.open(closed).await?;
            // Before any setting or lock, which a pooler would hand on to its other clients.
            let check = async || {
                pooler::ensure_own_sessions(&session.client, &self.open(CancellationToken::new()).await?.client).await
            };
            self.has_own_sessions.get_or_try_init(check).await?;
            session.run(SESSION_SETTINGS).await?;
            Ok(session)
        };
        // The library's own limit covers only the opening of a socket. This one leaves time for each
        // host, on both connections of the check.
        let for_each_host = self.config.get_connect_timeout().copied().unwrap_or_default();
        let limit = for_each_host.saturating_mul(2 * self.config.get_hosts().len().max(1) as u32 - 1);
        let connected = tokio::time::timeout(limit, connect).await.with_context(|| format!("no answer in {limit:?}"));
        connected.flatten().with_context(|| Outage(format!("cannot connect to Postgres at {self}; check {SETTING}")))
    }

    async fn open(&self, closed: CancellationToken) -> Result<Session> {
        let (client, mut connection) = self.tls.connect(&self.config).await?;
        let notified = Arc::new(Notify::new());
        let (notify, close_on_exit) = (notified.clone(), closed.clone().drop_guard());
        tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
            let _close_on_exit = close_on_exit;
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notification(_) = message {
                    notify.notify_one();
                }
            }
        }));
        Ok(Session { client, statements: Mutex::default(), notified, closed, pulse: Arc::default() })
    }
}
