-- History is committed key by key within a window of offsets. Beyond next_offset, so are the window's
-- records whose key has one in it before next_offset.
ALTER TABLE sync.checkpoints ADD window_from_offset bigint, ADD window_to_offset bigint;
