//! A database and a topic prefix for each test, and the binary run against them.

mod broker;
pub mod events;
mod inbox;
mod peers;
mod process;
mod proxy;
mod services;

use std::fmt::Debug;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use postgres::{Client, NoTls, SimpleQueryMessage};
use serde_json::Value;
use talent_sync_model::chunk::SealedChunk;
use talent_sync_sinks::messages::Message;
use tempfile::NamedTempFile;
use uuid::Uuid;

pub use self::broker::Broker;
pub use self::events::*;
pub use self::peers::{FAILURE_TIMEOUT, Peers};
pub use self::process::{Finished, Job, finish};
pub use self::proxy::{LostReply, Proxy};
pub use self::services::{Service, Services, free_ports};

pub const PATIENCE: Duration = Duration::from_secs(60);

fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run scripts/test, or eval \"$(scripts/services start)\""))
}

/// The binary, with none of the caller's settings.
pub fn binary() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_talent-sync"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TALENT_SYNC_") || name.starts_with("PG")) {
        command.env_remove(name);
    }
    command
}

/// Retries `check` until it gives a value, and fails with its last complaint at the deadline.
#[track_caller]
pub fn eventually<T, E: Debug>(mut check: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check() {
            Ok(value) => return value,
            Err(complaint) => assert!(Instant::now() < deadline, "never happened: {complaint:#?}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct World {
    pub name: String,
    pub url: String,
    server_url: String,
    /// `None` for a test that needs no Kafka.
    kafka: Option<Broker>,
    client: std::cell::RefCell<Client>,
}

impl World {
    fn create(server_url: String, brokers: Option<String>) -> Self {
        let name = format!("test_{}", Uuid::new_v4().simple());
        let mut server = Client::connect(&server_url, NoTls).expect("Postgres is running");
        server.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        let url = format!("{server_url}{}dbname={name}", if server_url.contains('?') { '&' } else { '?' });
        let client = Client::connect(&url, NoTls).unwrap().into();
        let kafka = brokers.map(|brokers| Broker::new(brokers, format!("{name}.")));
        Self { name, url, server_url, kafka, client }
    }

    pub fn without_kafka() -> Self {
        Self::create(setting("TALENT_SYNC_DATABASE_URL"), None)
    }

    pub fn without_topics() -> Self {
        Self::create(setting("TALENT_SYNC_DATABASE_URL"), Some(setting("TALENT_SYNC_BROKERS")))
    }

    pub fn new() -> Self {
        Self::without_topics().with_topics()
    }

    /// Like `new`, on the test's own services, and on the shared ones for any that it has not started.
    pub fn on(services: &Services) -> Self {
        Self::create(services.setting("TALENT_SYNC_DATABASE_URL"), Some(services.setting("TALENT_SYNC_BROKERS")))
            .with_topics()
    }

    fn with_topics(self) -> Self {
        self.kafka().create_topics(&INPUT_TOPICS, 2, &[]);
        self.kafka().create_topics(&HANDBOOK_TOPICS, 1, &[]);
        self
    }

    /// Replaces the connection of `sql` and its kin, after Postgres has restarted.
    pub fn reconnect(&self) {
        self.client.replace(self.connect());
    }

    pub fn kafka(&self) -> &Broker {
        self.kafka.as_ref().expect("a world with Kafka")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        command.args(arguments).env("TALENT_SYNC_DATABASE_URL", &self.url).env("TALENT_SYNC_LISTEN", "127.0.0.1:0");
        if let Some(kafka) = &self.kafka {
            command.env("TALENT_SYNC_BROKERS", &kafka.address).env("TALENT_SYNC_TOPIC_PREFIX", &kafka.prefix);
            command.env("TALENT_SYNC_TOPIC_PARTITIONS", "2");
        }
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Finished {
        finish(self.command(arguments)).succeeded()
    }

    /// Returns the error message.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        finish(self.command(arguments)).failed()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat()).stdout).unwrap()
    }

    #[track_caller]
    pub fn catch_up(&self) -> Finished {
        self.ok(&["run", "--until-caught-up"])
    }

    /// Starts `run`, and waits until it is the writer.
    pub fn start(&self, arguments: &[&str]) -> Job {
        let job = Job::spawn(self.command(&[&["run"], arguments].concat()));
        job.wait_for_log("this process is the writer");
        job
    }

    /// Produces the events, then runs the job until it has caught up.
    #[track_caller]
    pub fn sync(&self, events: &[Event]) -> Finished {
        self.kafka().send(events);
        self.catch_up()
    }

    /// Returns the counts.
    #[track_caller]
    pub fn import(&self, events: &[Event]) -> Value {
        self.import_bytes(lines(events).as_bytes())
    }

    #[track_caller]
    pub fn import_bytes(&self, bytes: &[u8]) -> Value {
        self.json(&["import", file(bytes).path().to_str().unwrap()])
    }

    /// Another connection, as PIN's CRM has.
    pub fn connect(&self) -> Client {
        Client::connect(&self.url, NoTls).unwrap()
    }

    /// Rows as `psql` would show them: cells joined by spaces, with `-` for null.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let messages = self.client.borrow_mut().simple_query(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let rows = messages
            .iter()
            .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
        rows.map(|row| (0..row.len()).map(|at| row.get(at).unwrap_or("-")).collect::<Vec<_>>().join(" ")).collect()
    }

    /// All the rows on one line.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.rows(sql).join("; ")
    }

    /// The SQLSTATE and message of a statement that must fail.
    #[track_caller]
    pub fn sql_error(&self, sql: &str) -> String {
        let error = self.client.borrow_mut().batch_execute(sql).expect_err(sql);
        let error = error.as_db_error().unwrap();
        format!("{} {}", error.code().code(), error.message())
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) {
        eventually(|| {
            Some(self.sql(sql)).filter(|found| found != expected).map_or(Ok(()), |found| Err((sql, expected, found)))
        });
    }

    pub fn object(&self, number: u32, columns: &str) -> String {
        self.sql(&format!("SELECT {columns} FROM chessboard.property_objects WHERE id = '{}'", id(OBJECT, number)))
    }

    /// PIN's `UPDATE` of one object.
    #[track_caller]
    pub fn pin(&self, number: u32, assignments: &str) {
        self.sql(&update_object(number, assignments));
    }

    /// Returns once the job, running or not, has logged PIN's changes.
    pub fn settle(&self) {
        if self.json(&["status"])["running"] == false {
            self.catch_up();
        }
        self.wait_for("SELECT count(*) FROM sync.pin_changes", "0");
    }

    /// The messages of one topic that are still in the outbox, in order.
    pub fn outbox(&self, topic: &str) -> Vec<Value> {
        let select = "SELECT format, records, bytes FROM sync.outbox WHERE topic = $1 ORDER BY id";
        let mut messages = Vec::new();
        for row in self.client.borrow_mut().query(select, &[&topic]).unwrap() {
            let chunk = SealedChunk { format: row.get(0), records: row.get(1), bytes: row.get(2) }.open().unwrap();
            messages.extend(
                chunk.iter::<Message>().map(|message| serde_json::from_slice::<Value>(message.unwrap().1).unwrap()),
            );
        }
        messages
    }

    /// Compares the maintained aggregates with those computed from the rows.
    #[track_caller]
    pub fn assert_aggregates_match_rows(&self) {
        assert_eq!(self.sql(include_str!("../../aggregates.sql")), "");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let Ok(mut server) = Client::connect(&self.server_url, NoTls) else { return };
        _ = server.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        // Roles belong to the whole server, so a test names its own after its database.
        let roles = "SELECT format('DROP ROLE %I', rolname) FROM pg_roles WHERE starts_with(rolname, $1)";
        for role in server.query(roles, &[&self.name]).unwrap_or_default() {
            _ = server.batch_execute(role.get(0));
        }
    }
}

pub fn update_object(number: u32, assignments: &str) -> String {
    format!("UPDATE chessboard.property_objects SET {assignments} WHERE id = '{}'", id(OBJECT, number))
}

pub fn file(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// The block of a guide that starts with this comment.
pub fn sql_block<'a>(guide: &'a str, name: &str) -> &'a str {
    let start = guide.find(&format!("```sql\n-- {name}\n")).unwrap_or_else(|| panic!("no block {name}"));
    guide[start..].split("```").nth(1).unwrap().strip_prefix("sql").unwrap()
}

/// Each message's payload, as the named fields joined by spaces.
pub fn fields(messages: &[Value], names: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |message: &Value| names.iter().map(|name| text(&message["payload"][name])).collect::<Vec<_>>().join(" ");
    messages.iter().map(line).collect()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
