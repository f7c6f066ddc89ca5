//! Running in production: replicas, backup, rotation, metrics and logs.

mod replicas;
