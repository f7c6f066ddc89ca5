//! Which threads a request runs on.
//!
//! When a fleet wakes, thousands of tasks are ready at once, and whatever runs among them waits
//! behind all of them at each of its steps. So connections and nodes' requests have threads of
//! their own. Operators' requests and the database's work keep the first ones, where in turn a
//! large import cannot delay a node.
//!
//! A request runs to its end even if its client hangs up, so that no write is left half announced.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct Threads {
    main: Handle,
    /// Only its drop takes it.
    crowd: Option<Runtime>,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let crowd = Builder::new_multi_thread().thread_name("connections").enable_all().build()?;
        Ok(Self { main: Handle::current(), crowd: Some(crowd) })
    }

    pub fn main(&self) -> Handle {
        self.main.clone()
    }

    pub fn spawn_connection(&self, connection: impl Future<Output = ()> + Send + 'static) {
        if let Some(crowd) = &self.crowd {
            crowd.spawn(connection);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(crowd) = self.crowd.take() {
            crowd.shutdown_background();
        }
    }
}

/// Like a task that is spawned and awaited, but it becomes a task only if its caller gives up.
/// None after a panic.
pub fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = Option<T>> {
    ToItsEnd(Some(AssertUnwindSafe(work).catch_unwind().map(Result::ok).boxed()))
}

struct ToItsEnd<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = Option<T>> + Send>>>);

impl<T: Send + 'static> Future for ToItsEnd<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let Some(mut work) = self.0.take() else { return Poll::Ready(None) };
        let polled = work.as_mut().poll(context);
        self.0 = polled.is_pending().then_some(work);
        polled
    }
}

impl<T: Send + 'static> Drop for ToItsEnd<T> {
    fn drop(&mut self) {
        if let (Some(work), Ok(threads)) = (self.0.take(), Handle::try_current()) {
            threads.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_goes_on_when_its_caller_gives_up() {
        let ((resume, resumed), (finish, finished)) = (oneshot::channel(), oneshot::channel());
        let work = to_its_end(async { finish.send(resumed.await.ok()) });
        assert!(work.now_or_never().is_none());
        assert!(resume.send(7).is_ok());
        assert_eq!(finished.await, Ok(Some(7)));
    }

    #[tokio::test]
    async fn a_panic_is_an_answer() {
        assert_eq!(to_its_end(async { 7 }).await, Some(7));
        assert_eq!(to_its_end(async { panic!("on purpose") }).await, None::<()>);
    }
}
