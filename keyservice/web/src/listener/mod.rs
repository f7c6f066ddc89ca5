//! Accepts connections until a graceful shutdown, with a connection limit and timeouts.

mod connection_limits;
pub mod runtimes;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use keyvouch_api::limits;
use keyvouch_core::error::{Code, Error};
use keyvouch_core::service::Service;
use keyvouch_core::signing::tls::Certificates;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use self::connection_limits::ConnectionLimits;
use self::runtimes::{Runtimes, run_to_completion};
use crate::app::App;
use crate::extract::Peer;
use crate::problem::Refused;
use crate::request_log;
use crate::router::{ServerSettings, app, router};
use crate::routes::node_protocol::{sync, wait};

/// How long requests in progress may take to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Nearly all requests are these two, so they skip the router and its layers.
const WAIT: &str = "/v1/node/wait";
const SYNC: &str = "/v1/node/sync";

pub async fn serve(
    listener: TcpListener,
    settings: ServerSettings,
    service: Arc<Service>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let tls = settings.certificates.clone().map(Certificates::server_config).transpose()?;
    let tls = tls.map(|tls| TlsAcceptor::from(Arc::new(tls)));
    let has_proxy = tls.is_none() || !settings.trusted_proxies.is_empty();
    let idle_time = if has_proxy { limits::PROXY_IDLE_TIME } else { limits::IDLE_TIME };
    let app = app(service, settings);
    let router = router(app.clone());
    let capacity = Arc::new(ConnectionLimits::new());
    let graceful = GracefulShutdown::new();
    let runtimes = Runtimes::start()?;
    let accept = async {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            // At the limit, close the connection at once, so that the client tries its next URL.
            let Some(permit) = capacity.acquire_connection() else { continue };
            let _ = stream.set_nodelay(true);
            // A client that stops reading its response must not hold a connection forever.
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 60_000);
            let connection = HttpConnection {
                app: app.clone(),
                router: router.clone(),
                capacity: capacity.clone(),
                main: runtimes.main.clone(),
                address: peer.ip().to_canonical(),
                idle_time,
                is_used: AtomicBool::new(false),
                _permit: permit,
            };
            let tls = tls.clone();
            let watcher = graceful.watcher();
            let Ok(stream) = stream.into_std() else { continue };
            runtimes.spawn_connection(async move {
                let Ok(stream) = TcpStream::from_std(stream) else { return };
                let Some(tls) = tls else { return connection.serve(stream, watcher).await };
                // Box the handshake, or its large state would stay in the task until it ends.
                let handshake = Box::pin(async move { tls.accept(stream).await.map(Box::new) });
                if let Ok(Ok(stream)) = timeout(limits::HEADER_TIME, handshake).await {
                    connection.serve(stream, watcher).await;
                }
            });
        }
    };
    tokio::select! { () = accept => {}, () = stop => {} }
    drop(listener);
    let _ = timeout(SHUTDOWN_GRACE, graceful.shutdown()).await;
    Ok(())
}

struct HttpConnection {
    app: App,
    router: Router,
    capacity: Arc<ConnectionLimits>,
    main: Handle,
    address: IpAddr,
    idle_time: Duration,
    /// Whether a request has come.
    is_used: AtomicBool,
    _permit: OwnedSemaphorePermit,
}

impl HttpConnection {
    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        watcher: Watcher,
    ) {
        let this = Arc::new(self);
        let own = this.clone();
        let respond = hyper::service::service_fn(move |request| {
            own.clone().respond(request).map(Ok::<_, Infallible>)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(this.idle_time)
            .max_buf_size(limits::HEADERS)
            .serve_connection(TokioIo::new(stream), respond);
        let mut served = std::pin::pin!(watcher.watch(connection));
        if timeout(limits::HEADER_TIME, &mut served).await.is_err()
            && this.is_used.load(Ordering::Relaxed)
        {
            let _ = served.await;
        }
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

    async fn hold(self: Arc<Self>, request: Request<Body>) -> Response {
        let Some(_permit) = self.capacity.acquire_long_poll() else {
            let full = Error::new(Code::Unavailable, "too many nodes are waiting")
                .hint("see the service's log");
            return ([(CONNECTION, "close")], Refused(full)).into_response();
        };
        request_log::count(&self.app, WAIT, request, |it| wait(&self.app, it)).await
    }
}
