//! Holds a node's wait outside hyper, whose two buffers would be most of what a waiting node costs.

use std::fmt::Write;
use std::io;

use axum::body::to_bytes;
use axum::http::header::{CONNECTION, EXPECT};
use axum::http::{Request, Version};
use axum::response::Response;
use hyper::body::Body;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A parked request is read before it is authenticated, so it must be this small.
pub const BODY: usize = 8192;

/// Whether the request is small, and asks for nothing of HTTP but a reply on a lasting connection.
pub fn suits(request: &Request<impl Body>) -> bool {
    request.version() == Version::HTTP_11
        && request.body().size_hint().exact().is_some_and(|size| size <= BODY as u64)
        && ![CONNECTION, EXPECT].iter().any(|name| request.headers().contains_key(name))
}

/// Writes the response once it is ready. Returns whether the connection may take another request.
pub async fn answer(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    response: impl Future<Output = Response>,
) -> io::Result<bool> {
    let response = tokio::select! {
        biased;
        response = response => response,
        // A node sends nothing while it waits, so this is the end of its connection.
        _ = stream.read_u8() => return Ok(false),
    };
    let is_last = response.headers().contains_key(CONNECTION);
    let bytes = Box::pin(encode(response)).await?;
    stream.write_all(&bytes).await?;
    stream.flush().await.map(|()| !is_last)
}

async fn encode(response: Response) -> io::Result<Vec<u8>> {
    let (parts, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.map_err(io::Error::other)?;
    let mut head = format!("HTTP/1.1 {}\r\ncontent-length: {}\r\n", parts.status, body.len());
    for (name, value) in &parts.headers {
        let _ = write!(head, "{name}: {}\r\n", value.to_str().map_err(io::Error::other)?);
    }
    Ok([head.as_bytes(), b"\r\n", &body].concat())
}
