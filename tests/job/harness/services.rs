//! A Postgres or a Kafka of one test's own, which it may halt and start again.

use std::collections::HashMap;
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

const PORTS_EACH: u16 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Postgres,
    Kafka,
}

/// They stop when this is dropped, so make it before the `World` that uses it.
pub struct Services {
    folder: TempDir,
    has_tls: bool,
    first_port: u16,
    _claim: TcpListener,
    exports: HashMap<String, String>,
}

/// The first of some ports that no other test takes while the listener lives, even if nothing
/// listens on them. They are below those that the system gives to clients.
pub fn free_ports() -> (u16, TcpListener) {
    let claim = |port| Some((port + 1, TcpListener::bind(("127.0.0.1", port)).ok()?));
    (21_000..32_000).step_by(PORTS_EACH.into()).find_map(claim).expect("a free port")
}

impl Services {
    pub fn new(services: &[Service]) -> Self {
        Self::launch(services, false)
    }

    /// With the certificates and users that `scripts/services` describes.
    pub fn with_tls(services: &[Service]) -> Self {
        Self::launch(services, true)
    }

    fn launch(services: &[Service], has_tls: bool) -> Self {
        let (folder, (first_port, _claim)) = (TempDir::with_prefix("talent-sync-test-").unwrap(), free_ports());
        let mut own = Self { folder, has_tls, first_port, _claim, exports: HashMap::new() };
        for service in services {
            let export = own.tell("start", *service);
            let (name, value) = export.trim().strip_prefix("export ").and_then(|line| line.split_once('=')).unwrap();
            own.exports.insert(name.to_owned(), value.to_owned());
        }
        own
    }

    /// Ends it as a crash would. Its data and its port stay.
    pub fn halt(&self, service: Service) {
        self.tell("halt", service);
    }

    /// Returns once it takes connections. After Postgres, call `World::reconnect`.
    pub fn start(&self, service: Service) {
        self.tell("start", service);
    }

    /// An exported variable, which for a service that was not asked for names the shared one.
    pub fn setting(&self, name: &str) -> String {
        self.exports.get(name).cloned().unwrap_or_else(|| super::setting(name))
    }

    /// The path of one of their files, such as `tls/ca.crt`.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// The line in one of their files, such as `postgres.port` or `tls/password`.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap().trim().to_owned()
    }

    fn tell(&self, verb: &str, service: Service) -> String {
        let output = self.script().args([verb, &format!("{service:?}").to_lowercase()]).output().unwrap();
        assert!(output.status.success(), "{verb} {service:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn script(&self) -> Command {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services"));
        script.env("TALENT_SYNC_SERVICES_DIR", self.folder.path());
        script.env("TALENT_SYNC_SERVICES_PORT", self.first_port.to_string());
        script.env("TALENT_SYNC_SERVICES_TLS", if self.has_tls { "1" } else { "" });
        script
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        _ = self.script().arg("stop").status();
    }
}
