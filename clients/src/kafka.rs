//! Kafka clients, made from the user's settings.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext};
use talent_sync_model::kind::Domain;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Settings that the job's guarantees rest on, which `-X` cannot change.
const FIXED: [(&str, &str); 8] = [
    // Topics get the partitions that the user asked for, and a missing input topic stays missing.
    ("allow.auto.create.topics", "false"),
    // The default would jump to the end of a partition, over whatever it lost.
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    // A retry keeps the order of a key, and a refused batch stops those behind it.
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    // The outbox holds the message, so there is no reason to give up on it.
    ("message.timeout.ms", "0"),
];

/// Settings that suit the job, which `-X` can change.
const DEFAULTS: [(&str, &str); 10] = [
    ("client.id", "talent-sync"),
    ("check.crcs", "true"),
    // By default a full queue stops fetching for a second, which starves a backfill.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("queued.max.messages.kbytes", "16384"),
    ("compression.type", "lz4"),
    ("linger.ms", "2"),
    // The broker decides what is too large, not the client.
    ("message.max.bytes", "16777216"),
    // A transaction is often told to retry for a moment, while the one before it ends.
    ("retry.backoff.ms", "20"),
    ("socket.nagle.disable", "true"),
];

#[derive(Clone)]
pub struct Kafka {
    brokers: String,
    prefix: String,
    options: Vec<(String, String)>,
    partitions: i32,
    /// -1 leaves it to the broker.
    replication: i32,
    domain: Domain,
}

/// A topic to create if it is missing.
pub struct TopicSpec {
    /// Without the prefix.
    pub name: String,
    pub is_compacted: bool,
}

impl Kafka {
    /// `options` are librdkafka's, as `key=value`.
    pub fn new(
        brokers: &str,
        prefix: &str,
        options: &[String],
        partitions: i32,
        replication: Option<i32>,
    ) -> Result<Self> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        ensure!(prefix.chars().all(is_legal), "--topic-prefix may hold only letters, digits, '.', '-' and '_'");
        let parse = |option: &String| {
            // The text is not repeated, as it may be a password.
            let pair = option.split_once(" = ").filter(|(key, _)| key.chars().all(is_legal)).or(option.split_once('='));
            let pair = pair.filter(|(key, _)| key.chars().all(is_legal));
            let (key, value) = pair.context("-X takes key=value, as does each line of --kafka-options-file")?;
            ensure!(key != "transactional.id", "-X cannot change {key}: the job could reorder events");
            if let Some((_, fixed)) = FIXED.iter().find(|(name, fixed)| *name == key && *fixed != value) {
                bail!("-X cannot change {key} from {fixed}: the job could lose or reorder events");
            }
            Ok((key.to_owned(), value.to_owned()))
        };
        let options: Vec<_> = options.iter().filter(|option| !option.is_empty()).map(parse).collect::<Result<_>>()?;
        let has = |start: &str| options.iter().any(|(key, _)| key.starts_with(start));
        if (has("ssl.") || has("sasl.")) && !has("security.protocol") {
            tracing::warn!("Kafka is reached in plain text: the ssl and sasl options need -X security.protocol");
        }
        let (brokers, prefix) = (brokers.to_owned(), prefix.to_owned());
        Ok(Self {
            brokers,
            prefix,
            options,
            partitions,
            replication: replication.unwrap_or(-1),
            domain: Domain::Chessboard,
        })
    }

    /// The same settings, for clients in `domain`'s consumer group.
    pub fn in_group_of(&self, domain: Domain) -> Self {
        Self { domain, ..self.clone() }
    }

    /// The same settings, with `options` above the user's.
    pub fn with_options<'a>(&self, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut kafka = self.clone();
        kafka.options.extend(options.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
        kafka
    }

    /// The name that a topic or a group has on the broker.
    pub fn prefixed(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn client<T: FromClientConfigAndContext<C>, C: ClientContext>(&self, context: C) -> Result<T> {
        // Left to librdkafka, OpenSSL would free its state at exit, under threads that still use it.
        openssl::init();
        let mut config = ClientConfig::new();
        // The logger filters, and needs lines that it does not show.
        config.set_log_level(RDKafkaLogLevel::Debug);
        config.set("bootstrap.servers", &self.brokers);
        config.set("group.id", self.prefixed(&self.domain.consumer_group()));
        let options = self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in DEFAULTS.into_iter().chain(options).chain(FIXED) {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // The error's own text repeats the value.
            KafkaError::ClientConfig(_, cause, key, _) => anyhow!("-X {key}: {cause}"),
            // As text, since a `KafkaError` would count as an outage.
            error => anyhow!("cannot create a Kafka client; check the -X options: {error}"),
        })
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("cannot reach Kafka at {}; check --brokers (TALENT_SYNC_BROKERS) and -X: {cause}", self.brokers)
    }

    /// Creates those of `topics` that are missing. Returns the ones that cannot be used, with why.
    pub async fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<Vec<(String, String)>> {
        let admin: AdminClient<Logger> = self.client(Logger::default())?;
        let mut missing = Vec::new();
        let mut refused = Vec::new();
        for TopicSpec { name: topic, is_compacted } in topics {
            let metadata = admin.inner().fetch_metadata(Some(&self.prefixed(topic)), REQUEST_TIMEOUT);
            match metadata.map_err(|error| self.unreachable(error))?.topics().first().and_then(|found| found.error()) {
                None | Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) => {}
                Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) => {
                    missing.push((self.prefixed(topic), *is_compacted))
                }
                Some(error) => refused.push((topic.clone(), RDKafkaErrorCode::from(error).to_string())),
            }
        }
        if !missing.is_empty() {
            let new = missing.iter().map(|(name, is_compacted)| NewTopic {
                config: is_compacted.then_some(("cleanup.policy", "compact")).into_iter().collect(),
                ..NewTopic::new(name, self.partitions, TopicReplication::Fixed(self.replication))
            });
            let new: Vec<_> = new.collect();
            let timeout = Some(6 * REQUEST_TIMEOUT);
            let options = AdminOptions::new().request_timeout(timeout).operation_timeout(timeout);
            for result in admin.create_topics(&new, &options).await.map_err(|error| self.unreachable(error))? {
                match result {
                    Ok(name) => tracing::debug!(topic = name, "created a topic"),
                    Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                    Err((name, code)) => refused.push((name[self.prefix.len()..].to_owned(), code.to_string())),
                }
            }
        }
        Ok(refused)
    }
}

/// Keeps librdkafka's chatter out of the log, and its last error for a message of ours.
#[derive(Default)]
pub struct Logger {
    last_error: Mutex<Option<String>>,
}

impl Logger {
    fn note(&self, error: &str) {
        *self.last_error.lock().expect("no panic while noting an error") = Some(error.to_owned());
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().expect("no panic while noting an error").clone()
    }
}

impl ClientContext for Logger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, "{message}");
        // A port that expects TLS just hangs up at the first request, which librdkafka does not count as an error.
        if facility == "FAIL" && message.contains("Disconnected") && message.contains("APIVERSION_QUERY") {
            self.note("the broker hung up at once; if its port expects TLS, set -X security.protocol");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(PartitionEOF | AllBrokersDown)) {
            tracing::debug!(target: "librdkafka", %error, "{reason}");
            self.note(reason);
        }
    }
}

impl ConsumerContext for Logger {}

/// Something that keeps the job from reading or writing a topic.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TopicProblem {
    pub topic: String,
    pub partition: Option<i32>,
    pub kind: ProblemKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ProblemKind {
    /// An input topic that does not exist yet, and counts as empty.
    Missing,
    /// An input topic that has no leader for now, or that the job may not read.
    Unavailable,
    /// An input partition that the job has stopped reading, at a gap.
    Halted,
    /// An output topic whose messages stay in the outbox.
    Unwritable,
}

impl ProblemKind {
    pub const ALL: [Self; 4] = [Self::Missing, Self::Unavailable, Self::Halted, Self::Unwritable];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Unavailable => "unavailable",
            Self::Halted => "halted",
            Self::Unwritable => "unwritable",
        }
    }
}
