//! The process manager interface that ranks and the launcher speak.
