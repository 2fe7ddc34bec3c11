-- What every variant starts from. docs/peers.md gives the reasons.

SET 'jobmanager.bind-host' = '127.0.0.1';
SET 'jobmanager.rpc.address' = '127.0.0.1';
SET 'taskmanager.bind-host' = '127.0.0.1';
SET 'taskmanager.host' = '127.0.0.1';
SET 'rest.bind-address' = '127.0.0.1';
SET 'rest.address' = '127.0.0.1';
SET 'io.tmp.dirs' = '${peer.scratch}';
-- A failure ends the run, and so does not pass for slowness. A long collection is no failure.
SET 'restart-strategy.type' = 'none';
SET 'heartbeat.timeout' = '10 min';
SET 'pekko.ask.timeout' = '10 min';

-- Each checkpoint writes all of the heap's state, so they are far apart.
SET 'state.backend.type' = 'hashmap';
SET 'execution.checkpointing.dir' = 'file://${peer.scratch}/checkpoints';
SET 'execution.checkpointing.interval' = '60 s';
SET 'execution.checkpointing.min-pause' = '60 s';

SET 'parallelism.default' = '1';
SET 'pipeline.object-reuse' = 'true';
-- Without this, each sink gets its own copy of the sources and joins.
SET 'table.optimizer.reuse-optimize-block-with-digest-enabled' = 'true';
-- An id's changes reach each sink in order already.
SET 'table.exec.sink.upsert-materialize' = 'NONE';

-- A live event waits this long at each shuffle, then for Postgres or for Kafka.
SET 'execution.buffer-timeout.interval' = '2 ms';
SET 'peer.flush-interval' = '10 ms';
SET 'peer.linger-ms' = '2';
SET 'peer.flush-rows' = '8192';
