//! A request's work goes on when its client leaves.

use futures_util::FutureExt;
use keyvouch_web::run_to_completion;
use tokio::sync::oneshot;

#[tokio::test]
async fn work_continues_after_the_caller_drops_it() {
    let (resume, resumed) = oneshot::channel();
    let (finish, finished) = oneshot::channel();
    let work = run_to_completion(async { finish.send(resumed.await.ok()) });
    assert!(work.now_or_never().is_none());
    assert!(resume.send(7).is_ok());
    assert_eq!(finished.await, Ok(Some(7)));
}

#[tokio::test]
async fn a_panic_returns_none() {
    assert_eq!(run_to_completion(async { 7 }).await, Some(7));
    assert_eq!(run_to_completion(async { panic!("on purpose") }).await, None::<()>);
}
