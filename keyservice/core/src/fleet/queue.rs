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

pub(crate) struct Queue<Request, Answer> {
    waiting: Mutex<VecDeque<(Request, Answering<Answer>)>>,
    is_due: Notify,
}

/// One answer for each request, in order, or one error if the batch failed and wrote nothing.
pub(crate) type Answers<Answer> = Result<Vec<Result<Answer>>>;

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

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Adds one to each request, but fails a batch that contains 13 and panics on 14.
    async fn add_one(batch: Vec<usize>) -> Answers<usize> {
        assert!(!batch.contains(&14), "on purpose");
        if batch.contains(&13) {
            return away(batch).await;
        }
        Ok(Vec::from_iter(batch.into_iter().map(|weight| Ok(weight + 1))))
    }

    async fn away(_: Vec<usize>) -> Answers<usize> {
        Err(Error::new(Code::Unavailable, "away"))
    }

    /// Queues one request per weight, all at once. Returns the batches and each request's answer.
    async fn batches<Work: Future<Output = Answers<usize>>>(
        weights: &[usize],
        work: fn(Vec<usize>) -> Work,
    ) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
        let queue = Queue::default();
        let seen = Mutex::new(Vec::new());
        let watched = |batch: Vec<usize>| {
            lock(&seen).push(batch.clone());
            work(batch)
        };
        let answers = tokio::select! {
            biased;
            () = queue.serve(|weight| *weight, watched) => unreachable!(),
            answers = join_all(weights.iter().map(|weight| queue.ask(*weight))) => answers,
        };
        (lock(&seen).clone(), answers.into_iter().map(Result::ok).collect())
    }

    #[tokio::test]
    async fn requests_share_a_batch_in_order_as_far_as_they_fit_and_get_their_own_answers() {
        let (seen, answers) = batches(&[1, 249, 2, 600, 3, 4], add_one).await;
        assert_eq!(seen, [vec![1, 249], vec![2], vec![600], vec![3, 4]]);
        assert_eq!(answers, [2, 250, 3, 601, 4, 5].map(Some));
    }

    #[tokio::test]
    async fn a_request_that_fails_or_panics_takes_no_other_with_it() {
        let (_, answers) = batches(&[1, 13, 2, 14, 3, 250], add_one).await;
        assert_eq!(answers, [Some(2), None, Some(3), None, Some(4), Some(251)]);
    }

    #[tokio::test]
    async fn when_nothing_works_all_who_wait_are_told_at_once() {
        let (seen, answers) = batches(&[1, 2, 250, 250], away).await;
        assert_eq!(seen, [vec![1, 2], vec![]]);
        assert_eq!(answers, [None; 4]);
    }
}
