-- Kafka's id of the topic that the offset belongs to; null from a broker that gives no ids.
ALTER TABLE sync.checkpoints ADD topic_id uuid;
