//! Access for minutes, straight to a node.
