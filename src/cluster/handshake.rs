//! What two processes prove to each other before they exchange anything else.
//!
//! ```text
//! caller ── hello ─▶        Each hello has a fresh nonce. A proof is an HMAC, under the shared
//!        ◀─ hello ──        secret, of the prover's role and both hellos. So it serves for one
//!        ── proof ─▶        connection only, and the secret never travels. The caller proves
//!        ◀─ proof ──        first, so a stranger who calls gets nothing to guess the secret from.
//! ```

use anyhow::{Context, Result, ensure};
use ring::rand::SystemRandom;
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};
use talent_sync_clients::secret::Secret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// What all processes of a cluster must have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    /// Records travel in a form that only the same executable is sure to read.
    pub build: Vec<u8>,
    pub processes: usize,
    pub topic_prefix: String,
    pub has_brokers: bool,
    /// Each end beats as often as its own timeout needs.
    pub failure_timeout: std::time::Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    terms: Terms,
    pub process: usize,
    /// Set on a connection for the dataflow of that formation, and not on one for orders.
    pub formation: Option<u64>,
    nonce: [u8; 32],
}

pub fn build() -> Result<Vec<u8>> {
    let executable = std::fs::read(std::env::current_exe()?).context("cannot read this program to tell its build")?;
    Ok(digest::digest(&digest::SHA256, &executable).as_ref().to_vec())
}

pub struct Credentials {
    terms: Terms,
    process: usize,
    key: hmac::Key,
}

impl Credentials {
    pub fn new(terms: Terms, process: usize, secret: Option<&Secret>) -> Self {
        Self { terms, process, key: hmac::Key::new(hmac::HMAC_SHA256, secret.map_or("", Secret::expose).as_bytes()) }
    }

    pub async fn call(&self, stream: &mut TcpStream, process: usize, formation: Option<u64>) -> Result<()> {
        let mine = self.say_hello(stream, formation).await?;
        let theirs = read_frame(stream).await?;
        write_frame(stream, hmac::sign(&self.key, &transcript("caller", &mine, &theirs)).as_ref()).await?;
        let hello = self.check(stream, &transcript("callee", &mine, &theirs), &theirs).await?;
        self.compare(&hello)?;
        ensure!(
            hello.process == process,
            "it says that it is process {}; give all processes the same --peers",
            hello.process
        );
        Ok(())
    }

    pub async fn answer(&self, stream: &mut TcpStream) -> Result<Hello> {
        let theirs = read_frame(stream).await?;
        let mine = self.say_hello(stream, None).await?;
        let checked = self.check(stream, &transcript("caller", &theirs, &mine), &theirs).await;
        let proof = checked.is_ok().then(|| hmac::sign(&self.key, &transcript("callee", &theirs, &mine)));
        write_frame(stream, proof.as_ref().map_or(&[], AsRef::as_ref)).await?;
        let hello = checked?;
        self.compare(&hello).with_context(|| format!("process {}", hello.process))?;
        ensure!(
            (self.process + 1..self.terms.processes).contains(&hello.process),
            "process {} does not call this one",
            hello.process
        );
        Ok(hello)
    }

    async fn say_hello(&self, stream: &mut TcpStream, formation: Option<u64>) -> Result<Vec<u8>> {
        let nonce =
            ring::rand::generate(&SystemRandom::new()).ok().context("the system gives no random bytes")?.expose();
        let hello = serde_json::to_vec(&Hello { terms: self.terms.clone(), process: self.process, formation, nonce })?;
        write_frame(stream, &hello).await.map(|()| hello)
    }

    /// Reads a proof of `transcript`, and only then believes the hello.
    async fn check(&self, stream: &mut TcpStream, transcript: &[u8], hello: &[u8]) -> Result<Hello> {
        let is_proved = hmac::verify(&self.key, transcript, &read_frame(stream).await?).is_ok();
        ensure!(is_proved, "it does not share this process's secret (TALENT_SYNC_CLUSTER_SECRET)");
        serde_json::from_slice(hello).context(OTHER_BUILD)
    }

    fn compare(&self, Hello { terms: theirs, .. }: &Hello) -> Result<()> {
        let Terms { build, processes, topic_prefix, has_brokers, failure_timeout } = &self.terms;
        ensure!(theirs.build == *build, OTHER_BUILD);
        ensure!(
            theirs.processes == *processes,
            "its --peers name {} processes, and this one's {processes}",
            theirs.processes
        );
        ensure!(
            theirs.topic_prefix == *topic_prefix,
            "its --topic-prefix is {:?}, and this one's {topic_prefix:?}",
            theirs.topic_prefix
        );
        ensure!(theirs.has_brokers == *has_brokers, "only one of the two has --brokers");
        ensure!(
            theirs.failure_timeout == *failure_timeout,
            "its --failure-timeout is {:?}, and this one's {failure_timeout:?}",
            theirs.failure_timeout
        );
        Ok(())
    }
}

const OTHER_BUILD: &str = "it is another build of talent-sync; run the same executable everywhere";
const MAX_FRAME_BYTES: u16 = 4_096;

fn transcript(role: &str, callers_hello: &[u8], callees_hello: &[u8]) -> Vec<u8> {
    [role.as_bytes(), &(callers_hello.len() as u16).to_be_bytes(), callers_hello, callees_hello].concat()
}

async fn write_frame(stream: &mut TcpStream, bytes: &[u8]) -> Result<()> {
    Ok(stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), bytes].concat()).await?)
}

/// Reads no byte beyond the frame, as the socket may go on to timely.
async fn read_frame(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let length = stream.read_u16().await.context("it closed the connection")?;
    ensure!(length <= MAX_FRAME_BYTES, "it does not speak as a talent-sync peer does");
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
