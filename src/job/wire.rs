//! A peer's socket as timely sees it: a loss shows only to the reader.
//!
//! timely unwinds a worker when a socket fails, and its operators flush as they are dropped. If
//! sending could fail too, that would be a panic within a panic, which aborts the process.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpStream};

use timely::communication::allocator::zero_copy::stream::Stream;

pub struct Wire(pub TcpStream);

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.0.write_all(bytes).is_err() {
            // Nothing may follow the lost bytes, and the reader must learn of them.
            self.shutdown(Shutdown::Both)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Stream for Wire {
    fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Self)
    }

    fn set_nonblocking(&self, nonblocking: bool) -> Result<()> {
        self.0.set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        // It fails only if the connection has already ended.
        _ = self.0.shutdown(how);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_lost_peer_fails_no_write_and_ends_the_reading() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut wire = Wire(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        drop(listener.accept().unwrap());

        // More than the kernel's buffers take, so the socket itself has to refuse some.
        (0..64).for_each(|_| wire.write_all(&[0; 1 << 20]).unwrap());
        assert!(wire.0.write_all(&[0]).is_err());
        assert_eq!(wire.read(&mut [0]).unwrap_or(0), 0);
    }
}
