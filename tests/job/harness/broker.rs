//! Kafka, as Talent and PIN's consumers use it. Topics are named without the test's prefix.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::{Event, PATIENCE, eventually};

pub struct Broker {
    pub address: String,
    pub prefix: String,
    pub admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer,
}

impl Broker {
    pub fn new(address: String, prefix: String) -> Self {
        let config = config(&address);
        Self { admin: config.create().unwrap(), producer: config.create().unwrap(), address, prefix }
    }

    pub fn config(&self) -> ClientConfig {
        config(&self.address)
    }

    pub fn name(&self, topic: &str) -> String {
        format!("{}{topic}", self.prefix)
    }

    pub fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(request)
    }

    pub fn create_topics(&self, topics: &[&str], partitions: i32, settings: &[(&str, &str)]) {
        let names: Vec<_> = topics.iter().map(|topic| self.name(topic)).collect();
        let new = |name| NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(name, partitions, TopicReplication::Fixed(1))
        };
        let new: Vec<_> = names.iter().map(|name| new(name.as_str())).collect();
        for result in self.wait(self.admin.create_topics(&new, &AdminOptions::new())).expect("Kafka is running") {
            result.unwrap();
        }
        topics.iter().for_each(|topic| eventually(|| (self.partitions(topic) > 0).then_some(()).ok_or(topic)));
    }

    /// 0 if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> usize {
        self.admin.inner().fetch_metadata(Some(&self.name(topic)), PATIENCE).unwrap().topics()[0].partitions().len()
    }

    pub fn send(&self, events: &[Event]) {
        for event in events {
            self.queue(event.topic(), None, event.key().as_bytes(), Some(event.value.to_string().as_bytes()));
        }
        self.flush();
    }

    pub fn send_raw(&self, topic: &str, partition: Option<i32>, key: &[u8], value: Option<&[u8]>) {
        self.queue(topic, partition, key, value);
        self.flush();
    }

    pub fn queue(&self, topic: &str, partition: Option<i32>, key: &[u8], value: Option<&[u8]>) {
        let topic = self.name(topic);
        let record = BaseRecord { partition, payload: value, ..BaseRecord::to(&topic).key(key) };
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    pub fn flush(&self) {
        let deadline = std::time::Instant::now() + PATIENCE;
        while self.producer.flush(Duration::from_millis(3)).is_err() {
            assert!(std::time::Instant::now() < deadline, "Kafka takes no records");
        }
    }

    /// Every message of a topic: its key and its text, each partition's in order.
    pub fn read_raw(&self, topic: &str) -> Vec<(String, String)> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", "tests")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "5")
            .create()
            .unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..self.partitions(topic) {
            assignment.add_partition_offset(&self.name(topic), partition as i32, Offset::Beginning).unwrap();
        }
        assert!(assignment.count() > 0, "{topic} does not exist");
        consumer.assign(&assignment).unwrap();
        let (mut messages, mut ended) = (Vec::new(), std::collections::HashSet::new());
        while ended.len() < assignment.count() {
            let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
            match consumer.poll(PATIENCE).expect("the end of the topic") {
                Ok(message) => messages.push((text(message.key()), text(message.payload()))),
                Err(rdkafka::error::KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                Err(error) => panic!("cannot read {topic}: {error}"),
            }
        }
        messages
    }

    pub fn read(&self, topic: &str) -> Vec<Value> {
        self.read_raw(topic).iter().map(|(_, value)| serde_json::from_str(value).unwrap()).collect()
    }
}

fn config(address: &str) -> ClientConfig {
    let settings = [
        ("bootstrap.servers", address),
        ("allow.auto.create.topics", "false"),
        ("enable.auto.commit", "false"),
        ("enable.idempotence", "true"),
        ("message.max.bytes", "5000000"),
    ];
    settings.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl Drop for Broker {
    fn drop(&mut self) {
        let Ok(metadata) = self.admin.inner().fetch_metadata(None, Duration::from_secs(5)) else { return };
        let own: Vec<_> =
            metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(&self.prefix)).collect();
        if !own.is_empty() {
            _ = self.wait(self.admin.delete_topics(&own, &AdminOptions::new()));
        }
    }
}
