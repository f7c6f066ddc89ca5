//! Chooses the runtime on which a request runs.
//!
//! When a fleet wakes, thousands of tasks are ready at once, and any other task on their runtime
//! queues behind them at every await. So connections and nodes' requests have their own runtimes,
//! one for each core, which saves waking one thread from another. Operators' requests and database
//! work stay on the main runtime, which also means that a large import cannot delay a node.
//!
//! A request completes even if its client disconnects, so a write's notifications are always sent.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct Runtimes {
    pub main: Handle,
    connections: Vec<Runtime>,
}

impl Runtimes {
    pub fn start() -> io::Result<Self> {
        let main = Handle::current();
        let start = |_| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("connections").enable_all().build()
        };
        let connections = (0..main.metrics().num_workers()).map(start).collect::<Result<_, _>>()?;
        Ok(Self { main, connections })
    }

    pub fn spawn_connection(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let least_busy = self.connections.iter().min_by_key(|it| it.metrics().num_alive_tasks());
        least_busy.map(|runtime| runtime.spawn(connection));
    }
}

impl Drop for Runtimes {
    fn drop(&mut self) {
        self.connections.drain(..).for_each(Runtime::shutdown_background);
    }
}

/// Runs `work` in place, and spawns it as a task only if the caller drops the future early.
/// Returns `None` if `work` panics.
pub fn run_to_completion<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = Option<T>> {
    RunToCompletion(Some(AssertUnwindSafe(work).catch_unwind().map(Result::ok).boxed()))
}

struct RunToCompletion<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = Option<T>> + Send>>>);

impl<T: Send + 'static> Future for RunToCompletion<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let Some(mut work) = self.0.take() else { return Poll::Ready(None) };
        let polled = work.as_mut().poll(context);
        self.0 = polled.is_pending().then_some(work);
        polled
    }
}

impl<T: Send + 'static> Drop for RunToCompletion<T> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}
