//! Headless Chromium under ChromeDriver, both found on PATH. `benches/console` uses it too.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use fantoccini::{Client, ClientBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1440,900";

/// A child process that ends with this.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Chromium {
    pub runtime: Runtime,
    pub client: Client,
    _driver: Running,
    /// Holds its profile and its downloads.
    pub folder: TempDir,
}

impl Chromium {
    pub fn start(language: &str) -> Result<Self> {
        let find = |name| which::which(name).with_context(|| format!("no {name}: run scripts/install-tools test"));
        let (folder, runtime) = (TempDir::new()?, Runtime::new()?);
        let mut driver = Command::new(find("chromedriver")?);
        let mut driver = Running(driver.arg("--port=0").env("TMPDIR", folder.path()).stdout(Stdio::piped()).spawn()?);
        let lines = BufReader::new(driver.0.stdout.as_mut().context("it is piped")?).lines();
        let port = |line: String| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok();
        let port = lines.map_while(Result::ok).find_map(port).context("chromedriver did not start")?;

        let mut flags: Vec<_> = FLAGS.split(' ').collect();
        // Chromium's sandbox refuses to start as root.
        flags.extend(nix::unistd::Uid::effective().is_root().then_some("--no-sandbox"));
        let preferences = json!({"download.default_directory": folder.path(), "intl.accept_languages": language});
        let options = json!({"binary": find("chromium")?, "args": flags, "prefs": preferences});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".to_owned(), options)].into_iter().collect());
        let client = runtime.block_on(builder.connect(&format!("http://127.0.0.1:{port}")))?;
        Ok(Self { runtime, client, _driver: driver, folder })
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        _ = self.runtime.block_on(self.client.clone().close());
    }
}
