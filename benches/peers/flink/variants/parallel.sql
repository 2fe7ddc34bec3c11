-- Two of each operator, and so two connections for each table.
SET 'parallelism.default' = '2';
SET 'execution.buffer-timeout.interval' = '10 ms';
SET 'peer.flush-interval' = '100 ms';
SET 'peer.linger-ms' = '10';
