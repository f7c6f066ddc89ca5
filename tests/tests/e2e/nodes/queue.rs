//! The queue that batches nodes' requests.

use std::sync::Mutex;

use futures_util::future::join_all;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::fleet::queue::{Answers, Queue};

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
        seen.lock().unwrap().push(batch.clone());
        work(batch)
    };
    let answers = tokio::select! {
        biased;
        () = queue.serve(|weight| *weight, watched) => unreachable!(),
        answers = join_all(weights.iter().map(|weight| queue.ask(*weight))) => answers,
    };
    (seen.into_inner().unwrap(), answers.into_iter().map(Result::ok).collect())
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
