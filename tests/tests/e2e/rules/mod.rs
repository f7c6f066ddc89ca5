//! The service's rules, tested in this process with no server.

mod changes;
mod clock;
mod events;
mod expiries;
mod lists;
mod sign_ins;

use std::net::Ipv4Addr;

use keyvouch_core::auth::Actor;
use keyvouch_core::db::Store;
use keyvouch_core::service::Service;
use keyvouch_core::setup;
use keyvouch_core::signing::keyring::Keyring;
use keyvouch_data_dir::DataDir;
use keyvouch_tests::{Postgres, scratch};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Runs a test on a new data directory and its empty database.
fn with_store(test: impl AsyncFnOnce(Store, &DataDir)) {
    let directory = scratch();
    let dir = DataDir::locate(Some(directory.path())).unwrap();
    let location = match Postgres::default_database() {
        Some(url) => keyvouch_data_dir::Location::Postgres(url),
        None => dir.saved_database().unwrap(),
    };
    let _lock = dir.create_and_lock(&location).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { test(Store::connect(&location).await.unwrap(), &dir).await });
}

/// Runs a test on a new service with its admin.
fn with_service(test: impl AsyncFnOnce(&Service, &Actor)) {
    with_store(async |store, dir| {
        Keyring::create(dir).unwrap();
        let mut db = store.write().await.unwrap();
        db.migrate(None).await.unwrap();
        db.commit().await.unwrap();
        let service = Service::offline(store, Keyring::load(dir).unwrap());
        setup::start(&service, dir).await.unwrap();
        let admin = actor(&service, &dir.read_admin_token().unwrap()).await;
        tokio::select! {
        () = Box::pin(test(&service, &admin)) => {}
        () = Box::pin(service.run_background_tasks()) => unreachable!(),
        }
        service.close().await;
    });
}

async fn actor(service: &Service, token: &str) -> Actor {
    service.authenticate(token, Ipv4Addr::LOCALHOST.into()).await.unwrap()
}

fn request<T: DeserializeOwned>(body: Value) -> T {
    serde_json::from_value(body).unwrap()
}
