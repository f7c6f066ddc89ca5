//! Moving keys in and out: import, export and drift.
