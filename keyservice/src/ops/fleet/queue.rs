//! Asking the database for many nodes at once.
//!
//! A fleet enrols, wakes and reconnects all at the same moment. Through a queue that costs one
//! query or commit for each batch, and takes one place in the line for a connection, so that an
//! operator waits for one batch at most. A lone request is a batch of one, and waits for nothing.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::{Notify, oneshot};

use super::lock;
use crate::ops::{Kind, Result};

/// What a batch may weigh, unless it is a single request.
pub(in crate::ops) const BATCH: usize = 250;

pub(in crate::ops) struct Queue<Request, Answer> {
    waiting: Mutex<VecDeque<(Request, Answering<Answer>)>>,
    is_due: Notify,
}

type Answering<Answer> = oneshot::Sender<Result<Answer>>;

impl<Request, Answer> Default for Queue<Request, Answer> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), is_due: Notify::new() }
    }
}

impl<Request, Answer> Queue<Request, Answer> {
    /// The answer comes from work that began after this call, once all of that work is done.
    pub async fn ask(&self, request: Request) -> Result<Answer> {
        let (answering, answer) = oneshot::channel();
        lock(&self.waiting).push_back((request, answering));
        self.is_due.notify_one();
        answer.await.unwrap_or_else(|_| Err(Kind::Unavailable.because("the service is stopping")))
    }

    /// Never returns. `work` gives an answer for each request, in their order.
    pub async fn serve<Work: Future<Output = Result<Vec<Result<Answer>>>>>(
        &self,
        weight: impl Fn(&Request) -> usize,
        work: impl Fn(Vec<Request>) -> Work,
    ) {
        loop {
            let (requests, askers) = self.take(&weight);
            if requests.is_empty() {
                self.is_due.notified().await;
                continue;
            }
            match work(requests).await {
                Ok(answers) => askers.into_iter().zip(answers).for_each(|(to, a)| _ = to.send(a)),
                // The database has failed. Those who came meanwhile need not wait for that again.
                Err(error) => {
                    let later = std::mem::take(&mut *lock(&self.waiting));
                    let all = askers.into_iter().chain(later.into_iter().map(|(_, to)| to));
                    all.for_each(|to| _ = to.send(Err(error.clone())));
                }
            }
        }
    }

    fn take(&self, weight: impl Fn(&Request) -> usize) -> (Vec<Request>, Vec<Answering<Answer>>) {
        let (mut waiting, mut total) = (lock(&self.waiting), 0);
        let fitting = waiting.iter().take_while(|(request, _)| {
            total += weight(request);
            total <= BATCH
        });
        let count = fitting.count().max(1).min(waiting.len());
        waiting.drain(..count).unzip()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Asks with these weights all at once. Returns the batches, and what each request got.
    async fn batches(weights: &[usize]) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
        let (queue, seen) = (Queue::default(), Mutex::new(Vec::new()));
        let work = async |batch: Vec<usize>| {
            lock(&seen).push(batch.clone());
            if batch.contains(&13) {
                return Err(Kind::Unavailable.because("away"));
            }
            Ok(Vec::from_iter(batch.into_iter().map(|weight| Ok(weight + 1))))
        };
        let answers = tokio::select! {
            biased;
            answers = join_all(weights.iter().map(|weight| queue.ask(*weight))) => answers,
            () = queue.serve(|weight| *weight, work) => unreachable!(),
        };
        (lock(&seen).clone(), answers.into_iter().map(Result::ok).collect())
    }

    #[tokio::test]
    async fn requests_share_a_batch_in_order_as_far_as_they_fit_and_get_their_own_answers() {
        let (seen, answers) = batches(&[1, 249, 2, 600, 3, 4]).await;
        assert_eq!(seen, [vec![1, 249], vec![2], vec![600], vec![3, 4]]);
        assert_eq!(answers, [2, 250, 3, 601, 4, 5].map(Some));
    }

    #[tokio::test]
    async fn a_failure_answers_all_who_wait() {
        let (seen, answers) = batches(&[250, 13, 1, 250]).await;
        assert_eq!(seen, [vec![250], vec![13, 1]]);
        assert_eq!(answers, [Some(251), None, None, None]);
    }
}
