//! Typed messages between two ends, within a process or over TCP.
//!
//! Over TCP each end sends a beat whenever it has nothing else to say, so silence means that the
//! peer is dead, frozen or cut off. A message goes in frames, and each of those counts as a sign of life.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use talent_sync_clients::outage::Outage;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

/// A shorter frame ends its message, and an empty message is a beat.
const FRAME_BYTES: usize = 256 << 10;

/// The queues need no bound, as the leader gives its next order only when it has the replies.
pub struct Link<Out, In> {
    outgoing: mpsc::UnboundedSender<Out>,
    incoming: mpsc::UnboundedReceiver<In>,
    failure: watch::Receiver<Option<Outage>>,
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Link<Out, In> {
    pub fn pair() -> (Self, Link<In, Out>) {
        let ((outgoing, their_incoming), (their_outgoing, incoming)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let failure = watch::channel(None).1;
        (
            Self { outgoing, incoming, failure: failure.clone() },
            Link { outgoing: their_outgoing, incoming: their_incoming, failure },
        )
    }

    pub fn over(stream: TcpStream, peer: String, patience: Duration) -> Self {
        let ((near, far), (fail, failure)) = (Self::pair(), watch::channel(None));
        let (Link { outgoing: received, incoming: to_send, .. }, (reader, writer)) = (far, stream.into_split());
        tokio::spawn(async move {
            let ended = tokio::select! {
                sent = write(writer, to_send, patience) => sent,
                Err(error) = read(reader, &received, patience) => Err(error),
            };
            fail.send_replace(ended.err().map(|error| Outage(format!("lost {peer}: {error:#}"))));
        });
        Self { failure, ..near }
    }

    /// A message that can no longer go is dropped. [`Self::receive`] tells why.
    pub fn send(&self, message: Out) {
        _ = self.outgoing.send(message);
    }

    pub async fn receive(&mut self) -> Result<In, Outage> {
        match self.incoming.recv().await {
            Some(message) => Ok(message),
            None => Err(self.broken().await),
        }
    }

    /// Never completes for a link within a process.
    pub fn broken(&self) -> impl Future<Output = Outage> + use<Out, In> {
        let mut failure = self.failure.clone();
        async move {
            let outage = failure.wait_for(Option::is_some).await.ok().and_then(|outage| outage.clone());
            if let Some(outage) = outage { outage } else { std::future::pending().await }
        }
    }

    /// Returns once what was sent has gone, or cannot.
    pub async fn close(self) {
        let Self { outgoing, mut failure, .. } = self;
        drop(outgoing);
        _ = failure.changed().await;
    }
}

async fn write<M: Serialize>(
    socket: OwnedWriteHalf,
    mut messages: mpsc::UnboundedReceiver<M>,
    patience: Duration,
) -> Result<()> {
    let mut frames = FramedWrite::new(socket, LengthDelimitedCodec::new());
    loop {
        let mut rest = match timeout(patience / 5, messages.recv()).await {
            Ok(Some(message)) => Bytes::from(postcard::to_stdvec(&message)?),
            Ok(None) => return Ok(()),
            Err(_) => Bytes::new(),
        };
        while rest.len() >= FRAME_BYTES {
            frames.feed(rest.split_to(FRAME_BYTES)).await?;
        }
        frames.send(rest).await?;
    }
}

async fn read<M: DeserializeOwned>(
    socket: OwnedReadHalf,
    messages: &mpsc::UnboundedSender<M>,
    patience: Duration,
) -> Result<Infallible> {
    let (mut frames, mut message) = (FramedRead::new(socket, LengthDelimitedCodec::new()), Vec::new());
    loop {
        let Ok(frame) = timeout(patience, frames.next()).await else { bail!("it has been silent for {patience:?}") };
        let frame = frame.context("it closed the connection")??;
        message.extend_from_slice(&frame);
        if frame.len() < FRAME_BYTES && !message.is_empty() {
            _ = messages.send(postcard::from_bytes(&std::mem::take(&mut message))?);
        }
    }
}
