//! What `make dist` builds.
