//! Drives one encrypted connection, and hands out its streams.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tokio_util::task::AbortOnDropHandle;

use crate::limits;
use crate::wire::Stream;

/// Opens streams on a connection, for as long as its [`Muxer`] lives.
#[derive(Clone)]
pub(super) struct Opener(mpsc::Sender<oneshot::Sender<Stream>>);

impl Opener {
    pub async fn open(&self) -> io::Result<Stream> {
        let (reply, stream) = oneshot::channel();
        self.0.send(reply).await.map_err(|_| closed())?;
        stream.await.map_err(|_| closed())
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed")
}

/// A running connection, which closes when this is dropped.
pub(super) struct Muxer {
    pub opener: Opener,
    inbound: mpsc::Receiver<Stream>,
    /// How many more inbound streams to take. A stranger gets one, so that it cannot fill memory.
    allowance: Arc<AtomicUsize>,
    _driver: AbortOnDropHandle<()>,
}

impl Muxer {
    pub fn start(mut muxer: StreamMuxerBox) -> Self {
        let (opener, mut requests) = mpsc::channel::<oneshot::Sender<Stream>>(limits::STREAMS);
        let (accepted, inbound) = mpsc::channel(limits::STREAMS);
        let allowance = Arc::new(AtomicUsize::new(1));
        let left = allowance.clone();
        let boxed = |stream: SubstreamBox| -> Stream { Box::new(stream.compat()) };
        let mut waiting = None;
        let driver = poll_fn(move |context| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(request) = requests.poll_recv(context)
                {
                    waiting = request;
                }
                if waiting.is_some()
                    && let Poll::Ready(opened) = muxer.poll_outbound_unpin(context)
                {
                    let (Ok(stream), Some(reply)) = (opened, waiting.take()) else { return Poll::Ready(()) };
                    let _ = reply.send(boxed(stream));
                    continue;
                }
                // Waiting for a stream is also what moves the bytes of all the others.
                let Ok(stream) = std::task::ready!(muxer.poll_inbound_unpin(context)) else {
                    return Poll::Ready(());
                };
                let allowed = left.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
                if allowed.is_err() || accepted.try_send(boxed(stream)).is_err() {
                    return Poll::Ready(());
                }
            }
        });
        Self { opener: Opener(opener), inbound, allowance, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) }
    }

    /// Lets the peer open any number of streams.
    pub fn trust(&self) {
        self.allowance.store(usize::MAX, Ordering::Relaxed);
    }

    pub async fn accept(&mut self) -> io::Result<Stream> {
        self.inbound.recv().await.ok_or_else(closed)
    }
}
