//! Accepts connections until a graceful shutdown, with a connection limit and timeouts.

mod connection;
mod connection_limits;
mod parking;
pub mod runtimes;

use std::sync::Arc;
use std::time::Duration;

use keyvouch_api::limits;
use keyvouch_core::service::Service;
use keyvouch_core::signing::tls::Certificates;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::connection::HttpConnection;
use self::connection_limits::ConnectionLimits;
use self::runtimes::Runtimes;
use crate::router::{ServerSettings, app, router};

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
    let app = app(service, settings);
    let router = router(app.clone());
    let capacity = Arc::new(ConnectionLimits::new());
    let shutdown = watch::Sender::new(false);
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
            #[cfg(target_os = "linux")]
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 60_000);
            let connection = HttpConnection {
                app: app.clone(),
                router: router.clone(),
                capacity: capacity.clone(),
                main: runtimes.main.clone(),
                address: peer.ip().to_canonical(),
                idle_time,
                is_used: Default::default(),
                parked: Default::default(),
                _permit: permit,
            };
            let tls = tls.clone();
            let shutdown = shutdown.subscribe();
            let Ok(stream) = stream.into_std() else { continue };
            runtimes.spawn_connection(async move {
                let Ok(stream) = TcpStream::from_std(stream) else { return };
                let Some(tls) = tls else { return connection.serve(stream, shutdown).await };
                // Box the handshake, or its large state would stay in the task until it ends.
                let handshake = Box::pin(async move { tls.accept(stream).await.map(Box::new) });
                if let Ok(Ok(stream)) = timeout(limits::HEADER_TIME, handshake).await {
                    connection.serve(stream, shutdown).await;
                }
            });
        }
    };
    tokio::select! { () = accept => {}, () = stop => {} }
    drop(listener);
    shutdown.send_replace(true);
    let _ = timeout(SHUTDOWN_GRACE, shutdown.closed()).await;
    Ok(())
}
