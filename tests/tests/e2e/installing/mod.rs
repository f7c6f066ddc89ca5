//! Wiring a node: scan, install, uninstall and doctor.
