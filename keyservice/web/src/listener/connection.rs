//! Serves one connection's requests, each on the runtime that suits it.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONNECTION;
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use keyvouch_api::limits;
use keyvouch_core::error::{Code, Error};
use keyvouch_core::lock::lock;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::sleep;
use tokio_rustls::server::TlsStream;
use tower::ServiceExt;

use super::connection_limits::ConnectionLimits;
use super::parking;
use super::runtimes::run_to_completion;
use crate::app::App;
use crate::extract::{Peer, read_body};
use crate::problem::Refused;
use crate::request_log;
use crate::routes::node_protocol::{sync, wait};

/// Nearly all requests are these two, so they skip the router and its layers.
const WAIT: &str = "/v1/node/wait";
const SYNC: &str = "/v1/node/sync";

pub struct HttpConnection {
    pub app: App,
    pub router: Router,
    pub capacity: Arc<ConnectionLimits>,
    pub main: Handle,
    pub address: IpAddr,
    pub idle_time: Duration,
    /// Whether a request has come.
    pub is_used: AtomicBool,
    /// A wait that has been read, and that hyper is not to answer.
    pub parked: Mutex<Option<Box<Request<Body>>>>,
    pub _permit: OwnedSemaphorePermit,
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Waits until a read would not.
    fn until_readable(&mut self) -> impl Future<Output = ()> + Send;
}

impl Stream for TcpStream {
    async fn until_readable(&mut self) {
        let _ = self.peek(&mut [0]).await;
    }
}

impl Stream for Box<TlsStream<TcpStream>> {
    async fn until_readable(&mut self) {
        let _ = self.fill_buf().await;
    }
}

impl HttpConnection {
    pub async fn serve(self, mut stream: impl Stream, mut shutdown: watch::Receiver<bool>) {
        let this = Arc::new(self);
        while let Some((idle, request)) = Box::pin(this.until_parked(stream, &mut shutdown)).await {
            stream = idle;
            let response = this.clone().hold(*request).boxed();
            if !parking::answer(&mut stream, response).await.unwrap_or(false) {
                return;
            }
            // A fleet is answered at once, and must not then hold hyper's buffers at once.
            tokio::select! {
                () = stream.until_readable() => {}
                () = sleep(this.idle_time) => return,
                _ = shutdown.wait_for(|is_due| *is_due) => return,
            }
        }
    }

    /// Lets hyper serve requests, until the connection ends or one of them is parked.
    async fn until_parked<S: Stream>(
        self: &Arc<Self>,
        stream: S,
        shutdown: &mut watch::Receiver<bool>,
    ) -> Option<(S, Box<Request<Body>>)> {
        let own = self.clone();
        let respond = hyper::service::service_fn(move |request| {
            own.clone().respond(request).map(Ok::<_, Infallible>)
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.idle_time)
            .max_buf_size(limits::HEADERS)
            .serve_connection(TokioIo::new(stream), respond);
        let mut stop = pin!(shutdown.wait_for(|is_due| *is_due).map(drop).fuse());
        let mut first_request = pin!(sleep(limits::HEADER_TIME));
        let request = poll_fn(|context| {
            if stop.poll_unpin(context).is_ready() {
                Pin::new(&mut connection).graceful_shutdown();
            }
            if connection.poll_unpin(context).is_ready()
                || !self.is_used.load(Ordering::Relaxed)
                    && first_request.poll_unpin(context).is_ready()
            {
                return Poll::Ready(None);
            }
            lock(&self.parked).take().map_or(Poll::Pending, |request| Poll::Ready(Some(request)))
        });
        let request = request.await?;
        let http1::Parts { io, read_buf, .. } = connection.into_parts();
        // A node sends nothing while it waits.
        read_buf.is_empty().then(|| (io.into_inner(), request))
    }

    /// Each kind of request has a boxed future of its own, so that a waiting node holds only a wait's.
    fn respond(self: Arc<Self>, request: Request<Incoming>) -> BoxFuture<'static, Response> {
        self.is_used.store(true, Ordering::Relaxed);
        let mut request = request.map(Body::new);
        request.extensions_mut().insert(Peer(self.address));
        let or_failure = |response: Option<Response>| {
            let failed = || Error::new(Code::Internal, "the service failed").hint("see its log");
            response.unwrap_or_else(|| Refused(failed()).into_response())
        };
        match (request.method() == Method::POST, request.uri().path()) {
            (true, WAIT) if parking::suits(&request) => self.park(request).boxed(),
            (true, WAIT) => self.hold(request).boxed(),
            (true, SYNC) => {
                let work = async move {
                    request_log::count(&self.app, SYNC, request, |it| sync(&self.app, it)).await
                };
                run_to_completion(work).map(or_failure).boxed()
            }
            (_, path) => {
                let is_from_node = path.starts_with("/v1/node/");
                let work = self.router.clone().oneshot(request).map(|Ok(response)| response);
                match is_from_node {
                    true => run_to_completion(work).map(or_failure).boxed(),
                    false => self.main.spawn(work).map(Result::ok).map(or_failure).boxed(),
                }
            }
        }
    }

    async fn park(self: Arc<Self>, request: Request<Body>) -> Response {
        let (parts, body) = request.into_parts();
        match read_body(body, parking::BODY).await {
            Ok(body) => *lock(&self.parked) = Some(Request::from_parts(parts, body.into()).into()),
            Err(error) => return Refused(error).into_response(),
        }
        pending().await
    }

    async fn hold(self: Arc<Self>, request: Request<Body>) -> Response {
        let Some(_permit) = self.capacity.acquire_long_poll() else {
            let full = Error::new(Code::Unavailable, "too many nodes are waiting")
                .hint("see the service's log");
            return ([(CONNECTION, "close")], Refused(full)).into_response();
        };
        request_log::count(&self.app, WAIT, request, |it| wait(&self.app, it)).await
    }
}
