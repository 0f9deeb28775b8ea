//! The link between a coordinator and another pod's worker: one gRPC stream each way for an epoch.
//!
//! Both ends must show a certificate that the job's Secret accepts. The messages are the engine's
//! own types in postcard, so the method's path carries their version: pods of releases that
//! disagree find each other absent, and the job runs on those that agree with the coordinator.

use std::{
    error::Error,
    fmt,
    marker::PhantomData,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use async_trait::async_trait;
use axum::{Router, extract::Request, http::uri::PathAndQuery, routing::post};
use bytes::{Buf, BufMut};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::assignment::Member;
use tailrace_engine::{
    protocol::{Link, Network, Order, Report},
    worker::Worker,
};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{
    Code, Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Endpoint, Server},
};

use crate::credentials::Credentials;

const METHOD: &str = "/tailrace.v3.Worker/Session";
/// One row can be 1 GiB, and an update has two images.
const MESSAGE_BYTES: usize = u32::MAX as usize;
const WINDOW_BYTES: u32 = 4 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// For connections that [`Credentials::accept`] has let in.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .http2_keepalive_timeout(Some(KEEP_ALIVE))
}

/// Serves sessions until `leaving`, after which the coordinator deals this worker nothing new.
pub fn routes(worker: Worker, leaving: CancellationToken, sessions: TaskTracker) -> Router {
    let session = move |request: tonic::Request<Streaming<Order>>| {
        let response = if leaving.is_cancelled() {
            Err(Status::unavailable("the worker is leaving"))
        } else {
            Ok(tonic::Response::new(serve(&worker, &sessions, request)))
        };
        std::future::ready(response)
    };
    let handler = move |request: Request| async move {
        let mut grpc = tonic::server::Grpc::new(Postcard::<Report, Order>(PhantomData))
            .max_decoding_message_size(MESSAGE_BYTES);
        grpc.streaming(tower::service_fn(session), request).await
    };
    Router::new().route(METHOD, post(handler))
}

/// The session counts among `sessions` until its reports are dropped.
fn serve(
    worker: &Worker,
    sessions: &TaskTracker,
    request: tonic::Request<Streaming<Order>>,
) -> impl Stream<Item = Result<Report, Status>> + Send + use<> {
    let peer = Peer::Coordinator(request.remote_addr());
    let orders = Incoming::new(request.into_inner(), peer);
    let token = sessions.token();
    worker.serve(orders).map(move |report| {
        let _open = &token;
        Ok::<Report, Status>(report)
    })
}

/// The job's pods, of which one is this process.
pub struct Pods {
    pub name: String,
    pub local: Worker,
    pub credentials: Credentials,
    /// A leaving pod waits for these, so that its peers see a hang-up and not a broken connection.
    pub sessions: TaskTracker,
}

#[async_trait]
impl Network for Pods {
    async fn connect(&self, member: &Member) -> Result<Link> {
        if member.name == self.name {
            return self.local.connect(member).await;
        }
        let (orders, queue) = mpsc::unbounded_channel();
        let reports = self.open(member, queue).await.map_err(|error| {
            Fault::retry(
                Reason::WorkerUnreachable,
                format!("{}: {error:#}", member.name),
            )
        })?;
        let reports = Incoming::new(reports, Peer::Worker(member.name.clone())).boxed();
        Ok(Link { orders, reports })
    }
}

impl Pods {
    /// Opens a session with another pod, which is sent all that comes into `queue`.
    async fn open(
        &self,
        member: &Member,
        mut queue: mpsc::UnboundedReceiver<Order>,
    ) -> anyhow::Result<Streaming<Report>> {
        let channel = Endpoint::from_shared(format!("https://{}", member.address))?
            .tls_config(self.credentials.client()?)?
            // The engine gives a silent worker up sooner. These close the connection that is left.
            .connect_timeout(KEEP_ALIVE)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .connect()
            .await?;
        let mut grpc = tonic::client::Grpc::new(channel);
        grpc.ready().await?;
        let token = self.sessions.token();
        let request = tonic::Request::new(stream::poll_fn(move |cx| {
            let _open = &token;
            queue.poll_recv(cx)
        }));
        let path = PathAndQuery::from_static(METHOD);
        let codec = Postcard::<Order, Report>(PhantomData);
        let response = grpc.streaming(request, path, codec).await?;
        Ok(response.into_inner())
    }
}

/// The other end of a link.
enum Peer {
    /// A worker knows it only by its address.
    Coordinator(Option<SocketAddr>),
    /// By its pod's name.
    Worker(String),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Coordinator(Some(address)) => write!(f, "the coordinator at {address}"),
            Self::Coordinator(None) => f.write_str("the coordinator"),
            Self::Worker(name) => write!(f, "the worker {name}"),
        }
    }
}

/// A peer's messages. An error ends them, which the engine takes as the loss of the peer, and its
/// cause is logged here.
struct Incoming<T> {
    /// `None` once they have ended.
    messages: Option<Streaming<T>>,
    peer: Peer,
}

impl<T> Incoming<T> {
    fn new(messages: Streaming<T>, peer: Peer) -> Self {
        Self {
            messages: Some(messages),
            peer,
        }
    }
}

impl<T> Stream for Incoming<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let Some(messages) = &mut self.messages else {
            return Poll::Ready(None);
        };
        match ready!(messages.poll_next_unpin(cx)) {
            Some(Ok(message)) => return Poll::Ready(Some(message)),
            Some(Err(status)) if status.code() != Code::Cancelled => {
                tracing::warn!("the link to {} broke: {}", self.peer, cause(&status));
            }
            // The peer has ended the stream or hung up, as it does at the end of an epoch.
            Some(Err(_)) | None => {}
        }
        self.messages = None;
        Poll::Ready(None)
    }
}

/// When a connection breaks, the server may drop a session before the session has read the error.
/// So what has already arrived is read to its end, and thrown away.
impl<T> Drop for Incoming<T> {
    fn drop(&mut self) {
        if matches!(self.peer, Peer::Coordinator(_)) {
            while let Some(Some(_)) = self.next().now_or_never() {}
        }
    }
}

/// The innermost error, as those around it say only that a body could not be read. It holds no row:
/// the errors of HTTP/2, gRPC and postcard never quote a message.
fn cause(status: &Status) -> String {
    let Some(mut error) = status.source() else {
        return status.message().to_owned();
    };
    while let Some(inner) = error.source() {
        error = inner;
    }
    error.to_string()
}

/// The gRPC codec for the engine's messages.
struct Postcard<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Codec
    for Postcard<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self(PhantomData)
    }

    fn decoder(&mut self) -> Self {
        Self(PhantomData)
    }
}

impl<Out: Serialize, In> Encoder for Postcard<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, message: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        let bytes = postcard::to_stdvec(&message)
            .map_err(|error| Status::internal(format!("cannot encode a message: {error}")))?;
        buffer.put_slice(&bytes);
        Ok(())
    }
}

impl<Out, In: DeserializeOwned> Decoder for Postcard<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        postcard::from_bytes(&bytes)
            .map(Some)
            .map_err(|error| Status::invalid_argument(format!("cannot decode a message: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use axum::body::Body;

    use super::*;

    /// What a worker reads from a request whose gRPC messages have these bytes.
    async fn read(messages: &[&[u8]]) -> Vec<bool> {
        let mut body: Vec<u8> = Vec::new();
        for message in messages {
            body.put_u8(0);
            body.put_u32(message.len() as u32);
            body.put_slice(message);
        }
        let decoder = Postcard::<bool, bool>(PhantomData);
        let messages = Streaming::new_request(decoder, Body::from(body), None, None);
        Incoming::new(messages, Peer::Coordinator(None))
            .collect()
            .await
    }

    #[tokio::test]
    async fn nothing_follows_a_message_that_cannot_be_decoded() {
        assert_eq!(read(&[&[1], &[0]]).await, [true, false]);
        assert_eq!(read(&[&[1], &[7], &[0]]).await, [true]);
    }

    #[test]
    fn the_cause_is_the_innermost_error() {
        assert_eq!(cause(&Status::internal("cut short")), "cut short");
        let mut status = Status::unknown("error reading a body");
        status.set_source(std::sync::Arc::new(io::Error::other("connection reset")));
        assert_eq!(cause(&status), "connection reset");
    }
}
