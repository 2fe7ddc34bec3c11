//! Blocking work, and the signals that end it.

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Starts `work` on a thread of its own, where it may block. Nothing waits for the thread at exit,
/// so one that is stuck on a dead broker cannot keep the process alive.
pub fn spawn<T, W>(name: &'static str, work: W) -> impl Future<Output = Result<T>> + use<T, W>
where
    T: Send + 'static,
    W: AsyncFnOnce() -> Result<T> + Send + 'static,
{
    let (runtime, (sender, result)) = (Handle::current(), oneshot::channel());
    let started =
        std::thread::Builder::new().name(name.into()).spawn(move || _ = sender.send(runtime.block_on(work())));
    async move {
        started?;
        result.await.map_err(|_| anyhow!("the {name} thread stopped on a bug"))?
    }
}

/// A token that SIGTERM or Ctrl-C cancels.
pub fn interruption() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        cancel_on(kind, &token)?;
    }
    Ok(token)
}

pub fn cancel_on(kind: SignalKind, token: &CancellationToken) -> Result<()> {
    let (mut signal, token) = (signal(kind)?, token.clone());
    tokio::spawn(async move {
        signal.recv().await;
        token.cancel();
    });
    Ok(())
}
