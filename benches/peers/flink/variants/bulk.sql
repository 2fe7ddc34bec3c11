-- Gives up lag for rate: full buffers, and large batches in which an id's changes merge.
SET 'execution.buffer-timeout.interval' = '100 ms';
SET 'peer.flush-interval' = '1 s';
SET 'peer.linger-ms' = '50';
SET 'peer.flush-rows' = '32768';
