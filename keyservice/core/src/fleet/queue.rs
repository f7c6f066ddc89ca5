//! Batching nodes' database requests, since nodes enrol, wake and reconnect all at once. A queue
//! uses one query or commit for each batch and waits for one connection at a time, so an operator
//! waits for one batch at most. A lone request runs at once.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;

use futures_util::FutureExt;
use tokio::sync::{Notify, oneshot};

use crate::error::{Code, Error, Result};
use crate::lock::lock;

/// The largest total weight of a batch. A single request may exceed it.
pub(crate) const BATCH: usize = 250;

pub struct Queue<Request, Answer> {
    waiting: Mutex<VecDeque<(Request, Answering<Answer>)>>,
    is_due: Notify,
}

/// One answer for each request, in order, or one error if the batch failed and wrote nothing.
pub type Answers<Answer> = Result<Vec<Result<Answer>>>;

type Answering<Answer> = oneshot::Sender<Result<Answer>>;

impl<Request, Answer> Default for Queue<Request, Answer> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), is_due: Notify::new() }
    }
}

impl<Request: Clone, Answer> Queue<Request, Answer> {
    /// Queues the request and returns its answer, from a batch that began after this call.
    pub async fn ask(&self, request: Request) -> Result<Answer> {
        let (answering, answer) = oneshot::channel();
        lock(&self.waiting).push_back((request, answering));
        self.is_due.notify_one();
        answer.await.map_err(|_| Error::new(Code::Unavailable, "the service is stopping"))?
    }

    /// Runs `work` on each batch. Never returns.
    pub async fn serve<Work: Future<Output = Answers<Answer>>>(
        &self,
        weight: impl Fn(&Request) -> usize,
        work: impl Fn(Vec<Request>) -> Work,
    ) {
        let attempt = |requests| {
            let panicked =
                |_| Err(Error::new(Code::Internal, "the service failed").hint("see its log"));
            AssertUnwindSafe(work(requests))
                .catch_unwind()
                .map(move |ran| ran.unwrap_or_else(panicked))
        };
        let mut parts = Vec::new();
        loop {
            let mut batch = parts.pop().unwrap_or_else(|| self.take(&weight));
            if batch.is_empty() {
                self.is_due.notified().await;
                continue;
            }
            let requests = batch.iter().map(|(request, _)| request.clone()).collect();
            let error = match attempt(requests).await {
                Ok(answers) => {
                    batch
                        .into_iter()
                        .zip(answers)
                        .for_each(|((_, to), answer)| _ = to.send(answer));
                    continue;
                }
                Err(error) => error,
            };
            if attempt(Vec::new()).await.is_err() {
                // Even an empty batch fails, so no request is at fault. Fail all waiting requests.
                batch.extend(parts.drain(..).flatten().chain(lock(&self.waiting).drain(..)));
            } else if batch.len() > 1 {
                // Bisect the batch until only the faulty request fails.
                parts.push(batch.split_off(batch.len() / 2));
                parts.push(batch);
                continue;
            }
            batch.into_iter().for_each(|(_, to)| _ = to.send(Err(error.clone())));
        }
    }

    fn take(&self, weight: impl Fn(&Request) -> usize) -> Vec<(Request, Answering<Answer>)> {
        let mut waiting = lock(&self.waiting);
        let mut total = 0;
        let fitting = waiting.iter().take_while(|(request, _)| {
            total += weight(request);
            total <= BATCH
        });
        let count = fitting.count().max(1).min(waiting.len());
        waiting.drain(..count).collect()
    }
}
