//! Accepts connections until a graceful shutdown, with a connection limit and timeouts.

mod connection_limits;
pub mod runtimes;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use axum::http::header::CONNECTION;
use axum::response::{IntoResponse, Response};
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
use crate::extract::Peer;
use crate::problem::Refused;
use crate::router::{ServerSettings, router};

/// How long requests in progress may take to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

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
    let router = router(service, settings);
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
        let respond = hyper::service::service_fn(move |request| own.clone().respond(request));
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

    async fn respond(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        self.is_used.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(Peer(self.address));
        if request.uri().path() == "/v1/node/wait" {
            let Some(_permit) = self.capacity.acquire_long_poll() else {
                let full = Error::new(Code::Unavailable, "too many nodes are waiting")
                    .hint("see the service's log");
                return Ok(([(CONNECTION, "close")], Refused(full)).into_response());
            };
            return self.router.clone().oneshot(request).await;
        }
        let is_from_node = request.uri().path().starts_with("/v1/node/");
        let this = self.clone();
        let work = async move { this.router.clone().oneshot(request).await };
        let response = if is_from_node {
            run_to_completion(work).await
        } else {
            self.main.spawn(work).await.ok()
        };
        let failed = || Error::new(Code::Internal, "the service failed").hint("see its log");
        response.unwrap_or_else(|| Ok(Refused(failed()).into_response()))
    }
}
