//! TCP, the fabric that works everywhere.
