//! A TCP proxy on loopback, between the job and Postgres, that loses what a test tells it to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LostReply {
    /// The connection ends in place of the reply.
    Closed,
    /// It stays open, and says nothing more.
    Silent,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    is_black_hole: AtomicBool,
}

impl Connection {
    fn cut(&self) {
        _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}

#[derive(Default)]
struct State {
    connections: Vec<Arc<Connection>>,
    lose_reply: Option<LostReply>,
    is_stopped: bool,
}

pub struct Proxy {
    /// The world's database, by way of this proxy.
    pub url: String,
    address: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(world: &World) -> Self {
        let server = world
            .url
            .split(['@', '/'])
            .find(|part| part.starts_with("127.0.0.1:"))
            .expect("Postgres is on loopback")
            .to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<State>>::default());
        let proxy = Self {
            url: format!("{}&sslmode=disable", world.url.replace(&server, &address)),
            address,
            state: state.clone(),
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_stopped) {
                let Ok(server) = TcpStream::connect(&server) else { continue };
                _ = (client.set_nodelay(true), server.set_nodelay(true));
                let connection = Arc::new(Connection { client, server, is_black_hole: AtomicBool::new(false) });
                state.lock().unwrap().connections.push(connection.clone());
                for is_upstream in [true, false] {
                    let (connection, state) = (connection.clone(), state.clone());
                    std::thread::spawn(move || pump(&connection, is_upstream, &state));
                }
            }
        });
        proxy
    }

    /// Ends every connection, and returns how many there were.
    pub fn cut(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().connections).iter().inspect(|open| open.cut()).count()
    }

    /// From now on nothing passes on the connections there are, not even their end. Returns how many.
    pub fn black_hole(&self) -> usize {
        self.state.lock().unwrap().connections.iter().inspect(|open| open.is_black_hole.store(true, SeqCst)).count()
    }

    /// The next epoch's COMMIT reaches Postgres, and its reply does not reach the job.
    pub fn lose_commit_reply(&self, how: LostReply) {
        self.state.lock().unwrap().lose_reply = Some(how);
    }

    pub fn has_lost_reply(&self) -> bool {
        self.state.lock().unwrap().lose_reply.is_none()
    }
}

fn pump(connection: &Arc<Connection>, is_upstream: bool, state: &Mutex<State>) {
    let (mut from, mut to) =
        if is_upstream { (&connection.client, &connection.server) } else { (&connection.server, &connection.client) };
    let (mut buffer, mut commits_epochs) = (vec![0; 1 << 16], false);
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        if connection.is_black_hole.load(SeqCst) {
            continue;
        }
        let has = |text: &[u8]| {
            is_upstream && read < 1_000 && buffer[..read].windows(text.len()).any(|window| window == text)
        };
        commits_epochs |= has(b"UPDATE sync.writer");
        let lost = (commits_epochs && has(b"COMMIT\0")).then(|| state.lock().unwrap().lose_reply.take()).flatten();
        connection.is_black_hole.fetch_or(lost.is_some(), SeqCst);
        if to.write_all(&buffer[..read]).is_err() {
            break;
        }
        if lost == Some(LostReply::Closed) {
            _ = (connection.client.shutdown(Shutdown::Both), connection.server.shutdown(Shutdown::Write));
        }
    }
    if !connection.is_black_hole.load(SeqCst) {
        connection.cut();
        state.lock().unwrap().connections.retain(|open| !Arc::ptr_eq(open, connection));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_stopped = true;
        _ = TcpStream::connect(&self.address);
        self.cut();
    }
}
