//! Log entries put straight into the inbox, as a command would.

use talent_sync_model::chunk::{Chunk, SealedChunk};

use super::World;

impl World {
    pub fn queue(&self, chunk: &Chunk) {
        let SealedChunk { format, records, bytes } = chunk.seal();
        let insert =
            "INSERT INTO sync.inbox (command_id, opened_bytes, format, records, bytes) VALUES (0, 0, $1, $2, $3)";
        self.client.borrow_mut().execute(insert, &[&format, &records, &bytes]).unwrap();
        self.sql("NOTIFY talent_sync");
    }
}
